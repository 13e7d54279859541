"""The `Env` for environments that step in ordinary Python, outside any captured graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dicore import tree
from dicore.adapters.block import Sheet, Stepper
from dicore.adapters.codec import FEATURE, Frame
from dicore.protocols import Observation, Outcome
from dicore.spec import EnvSpec


def as_observation(frame: Frame) -> Observation:
    """The tensors share the frame's memory."""
    fields = {name: torch.from_numpy(array) for name, array in frame.items()}
    names = [name for name in fields if name.startswith(FEATURE)]
    features = {name.removeprefix(FEATURE): fields.pop(name) for name in names}
    return Observation(features, **fields)


def as_outcome(sheet: Sheet) -> Outcome:
    return Outcome(
        reward=torch.from_numpy(sheet.reward),
        terminated=torch.from_numpy(sheet.terminated),
        truncated=torch.from_numpy(sheet.truncated),
        last=torch.from_numpy(sheet.last),
        reached=as_observation(sheet.reached),
        observation=as_observation(sheet.observation),
    )


class HostEnv:
    capturable = False

    def __init__(self, stepper: Stepper, spec: EnvSpec, device: torch.device) -> None:
        self.stepper = stepper
        self.spec = spec
        self.copies = len(stepper.sheet.last)
        self._on_host = as_outcome(stepper.sheet)
        self.outcome = tree.map_tensors(lambda tensor: tensor.to(device), self._on_host)
        self._shares_memory = device.type == "cpu"

    def reset(self, seeds: Sequence[int]) -> None:
        self.stepper.reset(seeds)
        self._upload()

    def step(self, action: Tensor) -> None:
        self.stepper.step(action.numpy(force=True))
        self._upload()

    def close(self) -> None:
        self.stepper.close()

    def _upload(self) -> None:
        if not self._shares_memory:
            tree.assign(self.outcome, self._on_host)
