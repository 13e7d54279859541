"""Train ALGO on ENV for seeds 0 to N-1, and judge each run.

Usage: marks.py ALGO ENV JUDGE N [KEY=VALUE...]
JUDGE is an environment, for the mean return of 50 episodes there, or a function in judges.py.
"""

import sys
import tempfile

from judges import JUDGES

import dicore
from dicore.config import parse_overrides


def main() -> None:
    algorithm, env, judge, seeds, *overrides = sys.argv[1:]
    for seed in range(int(seeds)):
        with tempfile.TemporaryDirectory() as out:
            result = dicore.train(algorithm, env, out=out, seed=seed, **parse_overrides(overrides))
            if judge in JUDGES:
                verdict = JUDGES[judge](result.run_dir)
            else:
                verdict = f"{dicore.evaluate(out, judge, episodes=50).return_mean:.2f}"
        cost = f"{result.steps:,} steps, {result.train_seconds:.1f} s, {result.engine}"
        print(f"{algorithm} {env} seed {seed}: {verdict} ({cost})", *overrides, flush=True)


if __name__ == "__main__":
    main()
