"""The core of di, a reinforcement-learning engine: `dicore.train` and `dicore.load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from dicore.errors import RunError, UsageError

if TYPE_CHECKING:
    from dicore.run.recording import collect
    from dicore.run.saved import evaluate, load
    from dicore.run.training import train

__all__ = ["RunError", "UsageError", "collect", "evaluate", "load", "train"]

_HOMES = {"train": "training", "load": "saved", "evaluate": "saved", "collect": "recording"}


def __getattr__(name: str) -> object:
    # Imported on first use, so that listing plugins does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'dicore' has no attribute {name!r}")
    return getattr(import_module(f"dicore.run.{_HOMES[name]}"), name)
