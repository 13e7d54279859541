"""Replay buffers: uniform, and prioritised (Schaul et al., 2016)."""

import math
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from dicore import tree
from dicore.config import Count, Fraction, Settings
from dicore.kit.storage import allocate_steps
from dicore.kit.sum_tree import SumTree
from dicore.plugin import Progress
from dicore.protocols import Sample, Step

SMALLEST_PRIORITY = 1e-6


class ReplayConfig(Settings):
    capacity: Count = 1_000_000
    """Steps kept, over all copies."""
    prioritised: bool = False
    """Replay the steps with large errors more often."""
    alpha: Fraction = 0.6
    """How strongly priorities count."""
    beta: Fraction = 0.4
    """How fully their bias is corrected at first. It rises to 1 over the run."""

    @model_validator(mode="after")
    def _priorities_are_on(self) -> Self:
        if not self.prioritised:
            self.refuse_changed("alpha", "beta", because="unless 'prioritised' is true")
        return self

    def build(
        self, batch_size: int, progress: Progress, window: int = 1, lead: int = 0
    ) -> "Replay":
        if self.prioritised:
            return PrioritisedReplay(self, batch_size, progress, window, lead)
        return Replay(self.capacity, batch_size, window, lead)


class Replay(nn.Module):
    """A ring for each copy. A sampled window stops at its episode's end and at the newest step.

    A window comes after the `lead` steps that precede it, padded where the episode began later.
    """

    def __init__(self, capacity: int, batch_size: int, window: int = 1, lead: int = 0) -> None:
        super().__init__()
        self.capacity, self.batch_size = capacity, batch_size
        self.window, self.lead = window, lead
        self.written = nn.Buffer(torch.zeros(1, dtype=torch.long))

    def allocate(self, example: Step) -> None:
        self.copies = len(example.last)
        self.rows = math.ceil(self.capacity / self.copies)
        steps = allocate_steps(example, self.rows, "replay buffer", "replay.capacity")
        self.steps = tree.register(self, "steps", steps)

    def adopt(self, steps: Step) -> None:
        """In place of `allocate`: start full, with these very tensors."""
        self.steps = steps
        self.rows, self.copies = steps.last.shape
        self.written.fill_(self.rows)

    def add(self, step: Step) -> None:
        tree.put(self.steps, (self.written % self.rows,), step)
        self.written.add_(1)

    def sample(self) -> Sample:
        held = self.written.clamp(max=self.rows) * self.copies
        draw = torch.randint(2**62, (self.batch_size,), device=held.device)
        return self.windows(self.written * self.copies - 1 - draw % held.clamp(min=1))

    def revise(self, key: Tensor, priority: Tensor) -> None:
        """Sampling is uniform, so priorities mean nothing here."""

    def windows(self, key: Tensor) -> Sample:
        """The windows that start at these steps. A key is `time * copies + copy`."""
        start, copy = key // self.copies, key % self.copies
        offsets = torch.arange(-self.lead, self.window, device=key.device)[:, None]
        times, kept = start + offsets, offsets
        if self.window > 1:
            stops = self._ends_at(times, copy) | (times + 1 >= self.written)
            kept = kept.minimum(offsets.where(stops & (offsets >= 0), self.window).amin(0))
        if self.lead:
            stops = self._ends_at(times - 1, copy) | (times <= (self.written - self.rows).relu())
            kept = kept.maximum(offsets.where(stops & (offsets <= 0), -self.lead).amax(0))
        steps = tree.select(self.steps, ((start + kept) % self.rows, copy))
        valid = (kept == offsets).expand_as(times)
        return Sample(steps, valid, torch.ones_like(key, dtype=torch.float32), key)

    def _ends_at(self, times: Tensor, copy: Tensor) -> Tensor:
        steps = self.steps
        return steps.last[times % self.rows, copy] | steps.first[(times + 1) % self.rows, copy]


class PrioritisedReplay(Replay):
    def __init__(
        self, config: ReplayConfig, batch_size: int, progress: Progress, window: int, lead: int
    ) -> None:
        super().__init__(config.capacity, batch_size, window, lead)
        self.alpha, self.beta = config.alpha, config.beta
        self.progress = progress
        self.highest = nn.Buffer(torch.tensor(1.0))  # with the exponent applied, as in the tree

    def allocate(self, example: Step) -> None:
        super().allocate(example)
        self.slots = self.rows * self.copies
        self.priorities = SumTree(self.slots).to(example.last.device)

    def add(self, step: Step) -> None:
        key = self.written * self.copies + torch.arange(self.copies, device=step.last.device)
        self.priorities.set(key % self.slots, self.highest.expand(self.copies))
        super().add(step)

    def sample(self) -> Sample:
        device = self.written.device
        strata = torch.arange(self.batch_size, device=device)
        quantile = (strata + torch.rand(self.batch_size, device=device)) / self.batch_size
        slot = self.priorities.find(quantile)
        priority = self.priorities.get(slot).clamp(min=SMALLEST_PRIORITY)
        beta = self.beta + (1 - self.beta) * self.progress.fraction()
        newest = self.written * self.copies - 1
        key = newest - (newest - slot) % self.slots
        return self.windows(key)._replace(weight=(priority.min() / priority) ** beta)

    @torch.no_grad()
    def revise(self, key: Tensor, priority: Tensor) -> None:
        slot = key % self.slots
        is_held = key >= self.written * self.copies - self.slots
        weight = priority.clamp(min=SMALLEST_PRIORITY) ** self.alpha
        self.priorities.set(slot, torch.where(is_held, weight, self.priorities.get(slot)))
        self.highest.copy_(torch.maximum(self.highest, (weight * is_held).max()))
