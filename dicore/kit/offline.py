"""Learning from a dataset."""

import torch
from torch import Tensor, nn

from dicore import tree
from dicore.config import RunConfig
from dicore.kit.replay import Replay
from dicore.plugin import Context
from dicore.protocols import Sample, Step

COLLECTION_KEYS = ("copies", "horizon", "warm_up", "updates_per_cycle", "replay")


def refuse_collection_settings(config: RunConfig) -> None:
    keys = [key for key in COLLECTION_KEYS if key in type(config).model_fields]
    config.refuse_changed(*keys, because="offline, where nothing is collected")


class Dataset(nn.Module):
    """The buffer of the run's `data`. It takes no new steps, and checkpoints leave it out."""

    def __init__(self, context: Context, batch_size: int, window: int = 1) -> None:
        super().__init__()
        self.read_data, self.batch_size, self.window = context.read_data, batch_size, window

    def allocate(self, example: Step) -> None:
        assert self.read_data is not None
        self.steps = self.read_data()
        with torch.device(self.steps.last.device):
            replay = Replay(len(self.steps.last), self.batch_size, self.window)
        replay.adopt(tree.select(self.steps, (slice(None), None)))
        self._draw = replay.sample

    def add(self, step: Step) -> None:
        """The data is all there is."""

    def sample(self) -> Sample:
        return self._draw()

    def revise(self, key: Tensor, priority: Tensor) -> None:
        """Sampling is uniform, so priorities mean nothing here."""
