"""The buffer of on-policy algorithms."""

import torch
from torch import Tensor, nn

from dicore import tree
from dicore.kit.storage import allocate_steps
from dicore.protocols import Sample, Step


class Rollout(nn.Module):
    """Holds one cycle. Its sample is all of it, so episodes may end in the middle of a window."""

    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.head = nn.Buffer(torch.zeros(1, dtype=torch.long))

    def allocate(self, example: Step) -> None:
        steps = allocate_steps(example, self.horizon, "rollout", "horizon or copies")
        self.steps = tree.register(self, "steps", steps)

    def add(self, step: Step) -> None:
        tree.put(self.steps, (self.head,), step)
        self.head.add_(1).remainder_(self.horizon)

    def sample(self) -> Sample:
        valid = torch.ones_like(self.steps.last)
        copies = torch.arange(valid.shape[1], device=valid.device)
        return Sample(self.steps, valid, weight=valid[0].float(), key=copies)

    def revise(self, key: Tensor, priority: Tensor) -> None:
        """Every step is used equally, so priorities mean nothing here."""
