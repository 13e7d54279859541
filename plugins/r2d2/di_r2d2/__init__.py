"""Recurrent experience replay (Kapturowski et al., 2019)."""

from pathlib import Path

import torch
from torch import Tensor, nn

from dicore import tree
from dicore.config import Count, Fraction, Whole
from dicore.kit.optim import Target
from dicore.kit.q_learning import QConfig, QNetwork, QPolicy, estimate, td_loss
from dicore.kit.recurrent import RecurrentConfig
from dicore.kit.replay import ReplayConfig
from dicore.kit.returns import squash, unsquash
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Metrics, Phase, Sample
from dicore.spec import EnvSpec


class R2D2Config(QConfig):
    steps: Count = 400_000
    copies: Count = 16
    batch_size: Count = 32
    n_step: Count = 5
    network: RecurrentConfig = RecurrentConfig(hidden=(64,), recurrent="lstm")
    replay: ReplayConfig = ReplayConfig(capacity=100_000, prioritised=True)
    burn_in: Whole = 4
    """Earlier steps that are replayed, without gradients, to refresh the stored memory."""
    rescale: bool = True
    """Learn values shrunk to about their square root."""
    worst_share: Fraction = 0.9
    """A window's priority is this share of its largest error, and the rest of its mean error."""

    def model_post_init(self, context: object) -> None:
        if self.network.recurrent is None:
            raise ValueError("r2d2 needs a recurrent network; dqn is the one without")


@torch.no_grad()
def burned_in(q: QNetwork, sample: Sample, steps: int) -> Sample:
    """The window after its first steps, starting from the memory that this network gets there."""
    if not steps:
        return sample
    lead, window = (
        sample._replace(steps=tree.select(sample.steps, part), valid=sample.valid[part])
        for part in (slice(steps), slice(steps, None))
    )
    memories, stored = q.body.memories(lead), window.steps.memory
    assert memories is not None
    assert stored is not None
    # At an episode's first step there is nothing before, and the stored memory is exact.
    start = tree.where(lead.valid[-1], memories[-1], stored[0])
    return window._replace(steps=window.steps._replace(memory=start.expand_as(stored)))


class R2D2Learner(nn.Module):
    def __init__(self, config: R2D2Config, q: QNetwork, context: Context) -> None:
        super().__init__()
        self.config, self.q = config, q
        self.target = Target(q, config.target)
        self.optimiser = config.optimiser(q.parameters(), context.progress)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    def update(self, buffer: Buffer) -> Metrics:
        config, whole = self.config, buffer.sample()
        networks = (self.q, self.target.network)
        sample, for_target = (burned_in(q, whole, config.burn_in) for q in networks)
        value, best_later = estimate(config, *networks, sample, for_target)
        raw_target = config.n_step_targets(sample, self._raw(best_later))
        errors = value - (squash(raw_target) if config.rescale else raw_target)
        loss, mean_error = td_loss(config, sample, errors)

        self.optimiser.minimise(loss)
        self.target.follow()
        worst_error = (errors[..., 0].abs() * sample.valid[: len(errors)]).amax(0)
        buffer.revise(sample.key, mean_error.lerp(worst_error, config.worst_share))
        return {"loss": loss, "value": self._raw(value[0]).mean()}

    def _raw(self, values: Tensor) -> Tensor:
        return unsquash(values) if self.config.rescale else values


def build(config: R2D2Config, spec: EnvSpec, context: Context) -> Agent:
    q = QNetwork(config, spec, context)
    buffer = config.replay.build(config.batch_size, context.progress, config.window, config.burn_in)
    policy, learner = QPolicy(config, q, context), R2D2Learner(config, q, context)
    return Agent(policy, buffer, learner, capture_acting=True)


ALGORITHM = Algorithm(
    R2D2Config,
    build,
    accepts=frozenset({"discrete", "masks", "images"}),
    presets=Path(__file__).with_name("presets.toml"),
)
