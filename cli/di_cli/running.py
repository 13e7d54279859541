"""`di run`, `di eval` and `di collect`."""

import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from di_cli.display import make_display
from dicore.config import FILE_FORMATS, Layer, merge, parse_overrides, read_file, to_toml
from dicore.errors import UsageError
from dicore.run import recording, saved
from dicore.run.folder import RunFolder
from dicore.run.plan import make_plan
from dicore.run.training import execute


def run(
    words: list[str],
    flags: Mapping[str, Any],
    seeds: list[int],
    out: Path | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    given = {key: value for key, value in flags.items() if value is not None}
    request = merge(_read_words(words), given)
    if len(set(seeds)) < len(seeds):
        raise UsageError(f"A seed is given twice: {seeds}.")
    if dry_run and len(seeds) > 1:
        raise UsageError("--dry-run prints one config, so give it one --seed at most.")
    with _reserved_stdout(as_json or dry_run) as stdout:
        requests = [request | {"seed": seed} for seed in seeds] or [request]
        plans = [make_plan(request) for request in requests]
        if dry_run:
            config = plans[0].config
            text = f"{config.model_dump_json()}\n" if as_json else to_toml(config)
            stdout.write(text)
            return

        folders = [out / f"seed-{seed}" for seed in seeds] if out and len(seeds) > 1 else []
        for folder in filter(None, [out, *folders]):
            RunFolder(folder).check_free()
        for number, plan in enumerate(plans):
            result = execute(plan, folders[number] if folders else out, [make_display()])
            print(f"Score: {result.return_mean:.1f} after {result.steps:,} steps")
            print(f"Saved: {result.run_dir}")
            print(f"Next:  {_own_command()} eval {shlex.quote(str(result.run_dir))}", flush=True)
            if as_json:
                print(json.dumps(asdict(result), default=str), file=stdout, flush=True)


def evaluate(run: Path, env: str | None, episodes: int | None, as_json: bool) -> None:
    with _reserved_stdout(as_json) as stdout:
        score = saved.evaluate(run, env, episodes=episodes)
        spread = f"standard deviation {score.return_std:.1f}"
        print(f"Mean return {score.return_mean:.1f} over {score.episodes} episodes ({spread})")
        if as_json:
            print(json.dumps(asdict(score)), file=stdout)


def collect(
    run: Path, episodes: int, out: Path, env: str | None, explore: bool, random_share: float
) -> None:
    score = recording.collect(
        run, out, episodes, env=env, explore=explore, random_share=random_share
    )
    print(f"Recorded {score.episodes} episodes, with a mean return of {score.return_mean:.1f}.")
    print(f"Learn from them with: {shlex.quote(f'data={out}')}")


def _read_words(words: list[str]) -> Layer:
    first, *rest = words
    if Path(first).suffix.lower() in FILE_FORMATS or (Path(first).is_file() and not rest):
        return merge(read_file(Path(first)), parse_overrides(rest))
    if not rest or "=" in rest[0].partition(":")[0]:
        raise UsageError("Name an algorithm and an environment, as in: di run dqn cartpole")
    return merge({"algorithm": first, "env": rest[0]}, parse_overrides(rest[1:]))


def _own_command() -> str:
    """How to type `di` here: `make run` calls it from an environment that is not activated."""
    script = Path(sys.argv[0])
    on_path = str(script.parent) in os.get_exec_path()
    return "di" if on_path or script.name != "di" else shlex.quote(os.path.relpath(script))


@contextmanager
def _reserved_stdout(reserve: bool) -> Iterator[TextIO]:
    """Yield stdout, and send what anyone else prints there, C libraries too, to stderr."""
    if not reserve:
        yield sys.stdout
        return
    with open(os.dup(1), "w", encoding="utf-8") as stdout:
        os.dup2(2, 1)
        yield stdout
