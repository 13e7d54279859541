"""Train ALGO on ENV for seeds 0 to N-1, and score each run on 50 episodes of JUDGE.

Usage: marks.py ALGO ENV JUDGE N [KEY=VALUE...]
"""

import sys
import tempfile

import dicore
from dicore.config import parse_overrides


def main() -> None:
    algorithm, env, judge, seeds, *overrides = sys.argv[1:]
    print(f"{algorithm} on {env}, judged on {judge}", *overrides)
    for seed in range(int(seeds)):
        with tempfile.TemporaryDirectory() as out:
            result = dicore.train(algorithm, env, out=out, seed=seed, **parse_overrides(overrides))
            score = dicore.evaluate(out, judge, episodes=50)
        cost = f"{result.steps:,} steps, {result.train_seconds:.1f} s, {result.engine}"
        print(f"seed {seed}: {score.return_mean:.2f} ({cost})", flush=True)


if __name__ == "__main__":
    main()
