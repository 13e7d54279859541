"""The records that entry points resolve to, and what a plugin is given when it is built."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from dicore.config import RunConfig
from dicore.protocols import Buffer, Learner, Policy
from dicore.spec import EnvSpec

Config = TypeVar("Config", bound=RunConfig)


class Progress(nn.Module):
    """How far the run is, in tensors, so that schedules work inside captured steps."""

    def __init__(self, total: int) -> None:
        super().__init__()
        self.steps = nn.Buffer(torch.tensor(0))
        self.total = nn.Buffer(torch.tensor(total), persistent=False)

    def fraction(self) -> Tensor:
        return (self.steps / self.total).clamp(max=1)


@dataclass(frozen=True)
class Context:
    progress: Progress
    encoder: nn.Module | None = None  # the user's own, in place of the built-in one


@dataclass(frozen=True)
class Agent:
    policy: Policy
    buffer: Buffer
    learner: Learner
    capture_acting: bool = False  # as `Phase.capture`, for `policy.act` and `buffer.add`


@dataclass(frozen=True)
class Algorithm(Generic[Config]):
    """What an entry point in `di.algorithms` names."""

    config: type[Config]
    build: Callable[[Config, EnvSpec, Context], Agent]
    accepts: frozenset[str]  # keys of `dicore.spec.TRAITS`
    presets: Path | None = None
    defaults: Callable[[EnvSpec], Mapping[str, Any]] | None = None  # chosen from the spaces


@dataclass(frozen=True)
class Environment:
    """What an entry point in `di.envs` names.

    Each task makes a `Simulator` or a Gymnasium environment from the run's `env_args`.
    The task "" is the one that the bare name stands for.
    """

    tasks: Mapping[str, Callable[..., object]]
    solved: Mapping[str, float] = field(default_factory=dict)  # the mark of each task
