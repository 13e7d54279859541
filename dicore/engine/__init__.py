"""Run step functions eagerly, as compiled CPU code, or as CUDA graphs.

A step takes no arguments, changes tensors in place, and returns its metrics.
"""

import logging
from collections.abc import Callable, Mapping
from functools import cache

import torch

from dicore.engine import cpu, cuda
from dicore.engine.trace import CaptureError, StepFunction, trace_all

__all__ = ["CaptureError", "StepFunction", "can_compile", "capture"]


def can_compile(device: torch.device) -> bool:
    if device.type == "cuda" or cpu.find_compiler() is not None:
        return True
    _say_there_is_no_compiler()
    return False


@cache
def _say_there_is_no_compiler() -> None:
    logging.getLogger("dicore").warning(
        "No C++ compiler was found, so training runs eagerly, which is slower. "
        "Install g++ or clang++, or set CXX."
    )


def capture(
    steps: Mapping[str, StepFunction],
    device: torch.device,
    on_compile: Callable[[], object] = lambda: None,
) -> dict[str, StepFunction]:
    """Fast equivalents of the steps, which should be given in the order that they run in."""
    traces = trace_all(steps)
    backend = cuda if device.type == "cuda" else cpu
    return dict(backend.build(traces, on_compile))
