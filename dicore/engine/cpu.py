"""Turn traces into native CPU code with AOTInductor, through a cache on disk."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import torch
from platformdirs import user_cache_path

from dicore.engine.trace import StepFunction, Trace
from dicore.errors import RunError
from dicore.protocols import Metrics

COMPILER_SCRIPT = Path(__file__).with_name("compile_job.py")


class CompileError(RunError):
    """The step was sound, but the toolchain could not build it."""


def find_compiler() -> str | None:
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++"]
    return next(filter(None, map(shutil.which, names)), None)


def cache_folder() -> Path:
    return Path(os.environ.get("DI_CACHE") or user_cache_path("di")).absolute()


def build(traces: Mapping[str, Trace], on_compile: Callable[[], object]) -> dict[str, StepFunction]:
    jobs = {name: _job_source(trace) for name, trace in traces.items()}
    packages = {name: cache_folder() / f"{_key(job)}.pt2" for name, job in jobs.items()}
    missing = {path: jobs[name] for name, path in packages.items() if not zipfile.is_zipfile(path)}
    if missing:
        on_compile()
        try:
            _compile_all(missing)
        except OSError as error:
            raise CompileError(
                f"Cannot compile into {cache_folder()} (DI_CACHE): {error}"
            ) from error
    return {name: _load(packages[name], trace) for name, trace in traces.items()}


def _job_source(trace: Trace) -> str:
    """A Python file with all that the binary depends on, so that it can be the cache's key."""
    layouts = [(tuple(state.shape), state.stride(), state.dtype) for state in trace.inputs]
    lines = [
        "from math import inf, nan",
        "import torch",
        "from torch import device",
        f"THREADS = {torch.get_num_threads()}",
        f"INPUTS = {layouts}",
        trace.graph.python_code("self").src,
    ]
    return "\n".join(lines)


def _key(job: str) -> str:
    machine = (torch.__version__, platform.machine(), dict(torch.cpu.get_capabilities()))
    options = COMPILER_SCRIPT.read_text(encoding="utf-8")
    return hashlib.sha256(repr((job, options, machine, find_compiler())).encode()).hexdigest()


def _compile_all(jobs: Mapping[Path, str]) -> None:
    """Each job gets a process, so that they run side by side and leave this one clean."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    started: list[subprocess.Popen[str]] = []

    def compile_one(package: Path) -> None:
        with tempfile.TemporaryDirectory(dir=package.parent) as scratch:
            Path(scratch, "job.py").write_text(jobs[package], encoding="utf-8")
            process = subprocess.Popen(
                [sys.executable, "-P", COMPILER_SCRIPT, scratch],
                env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": scratch, "CXX": find_compiler() or ""},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            started.append(process)
            output, _ = process.communicate()
            if process.returncode:
                raise CompileError(f"Compiling failed:\n{output[-2000:].rstrip()}")
            Path(scratch, "step.pt2").replace(package)

    with ThreadPoolExecutor(psutil.cpu_count(logical=False)) as pool:
        try:
            list(pool.map(compile_one, jobs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in started:
                process.kill()


def _load(package: Path, trace: Trace) -> StepFunction:
    # `aoti_load_package` wraps this loader, but imports the whole compiler to do so.
    loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    run, inputs, names = loader.run, trace.inputs, trace.metric_names

    def step() -> Metrics:
        return dict(zip(names, run(inputs), strict=False))

    return step
