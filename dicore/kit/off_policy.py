"""The settings and schedule that algorithms with a replay buffer share."""

from collections.abc import Callable

from dicore.config import Count, Whole
from dicore.kit.optim import GradientConfig, TargetConfig
from dicore.kit.replay import ReplayConfig
from dicore.protocols import Buffer, Metrics, Phase


class OffPolicyConfig(GradientConfig):
    batch_size: Count = 256
    """Windows sampled for each update."""
    updates_per_cycle: Count = 1
    """Updates after each cycle of `copies` times `horizon` steps."""
    warm_up: Whole = 1000
    """Steps of random actions before the first update."""
    n_step: Count = 1
    """Rewards that a target sums before it bootstraps."""
    replay: ReplayConfig = ReplayConfig()
    target: TargetConfig = TargetConfig()

    def update_phase(self, update: Callable[[Buffer], Metrics]) -> Phase:
        return Phase("update", update, self.updates_per_cycle, self.warm_up, capture=True)
