"""Recurrent experience replay (Kapturowski et al., 2019)."""

from functools import partial
from pathlib import Path

import torch

from dicore import tree
from dicore.config import Count, Fraction, Size, Whole
from dicore.kit.q_learning import QConfig, QLearner, QNetwork, QPolicy, Update, estimate, td_loss
from dicore.kit.recurrent import RecurrentConfig
from dicore.kit.replay import ReplayConfig
from dicore.kit.returns import squash, unsquash
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Sample
from dicore.spec import EnvSpec


class R2D2Config(QConfig):
    steps: Count = 400_000
    copies: Size = 16
    batch_size: Size = 32
    n_step: Size = 5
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


def objective(config: R2D2Config, online: QNetwork, lagging: QNetwork, whole: Sample) -> Update:
    shrink, restore = (squash, unsquash) if config.rescale else (torch.clone, torch.clone)
    sample, for_target = (burned_in(q, whole, config.burn_in) for q in (online, lagging))
    value, best_later = estimate(config, online, lagging, sample, for_target)
    errors = value - shrink(config.n_step_targets(sample, restore(best_later)))
    loss, mean_error = td_loss(config, sample, errors)
    worst_error = (errors[..., 0].detach().abs() * sample.valid[: len(errors)]).amax(0)
    priority = mean_error.lerp(worst_error, config.worst_share)
    return Update(loss, priority, {"value": restore(value[0]).mean()})


def build(config: R2D2Config, spec: EnvSpec, context: Context) -> Agent:
    q = QNetwork(config, spec, context)
    buffer = config.replay.build(config.batch_size, context.progress, config.window, config.burn_in)
    learner = QLearner(config, q, partial(objective, config), context)
    return Agent(QPolicy(config, q, context), buffer, learner, capture_acting=True)


ALGORITHM = Algorithm(
    R2D2Config,
    build,
    accepts=frozenset({"discrete", "masks", "images"}),
    presets=Path(__file__).with_name("presets.toml"),
)
