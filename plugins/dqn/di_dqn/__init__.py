"""Deep Q-learning (Mnih et al., 2015).

With double targets (van Hasselt et al., 2016) and a dueling head (Wang et al., 2016).
"""

from pathlib import Path
from typing import Any

from torch import nn

from dicore.errors import UsageError
from dicore.kit.optim import Target
from dicore.kit.q_learning import QConfig, QNetwork, QPolicy, estimate, td_loss
from dicore.kit.turns import TurnReplay
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Metrics, Phase
from dicore.spec import EnvSpec


class DQNLearner(nn.Module):
    def __init__(self, config: QConfig, q: QNetwork, context: Context) -> None:
        super().__init__()
        self.config, self.q = config, q
        self.target = Target(q, config.target)
        self.optimiser = config.optimiser(q.parameters(), context.progress)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    def update(self, buffer: Buffer) -> Metrics:
        config, sample = self.config, buffer.sample()
        value, best_later = estimate(config, self.q, self.target.network, sample)
        target = config.n_step_targets(sample, best_later)
        loss, priority = td_loss(config, sample, value - target)

        self.optimiser.minimise(loss)
        self.target.follow()
        buffer.revise(sample.key, priority)
        return {"loss": loss, "value": value.mean(), "target": target.mean()}


def build(config: QConfig, spec: EnvSpec, context: Context) -> Agent:
    """A team learns independently with shared weights, and players learn by self-play."""
    q = QNetwork(config, spec, context)
    replay = config.replay.build(config.batch_size, context.progress, config.window)
    if spec.players and (config.window > 1 or config.network.recurrent):
        raise UsageError("Where players take turns, dqn needs n_step=1 and no recurrence.")
    buffer: Buffer = TurnReplay(replay, spec.players) if spec.players else replay
    policy, learner = QPolicy(config, q, context), DQNLearner(config, q, context)
    return Agent(policy, buffer, learner, capture_acting=True)


def defaults(spec: EnvSpec) -> dict[str, Any]:
    settings: dict[str, Any] = {"n_step": 1} if spec.players else {}
    if "images" in spec.traits:
        settings |= {
            "learning_rate": 2.5e-4,
            "batch_size": 32,
            "network": {"hidden": [512]},
            "replay": {"capacity": 50_000},
            "target": {"period": 250},
        }
    return settings


ALGORITHM = Algorithm(
    QConfig,
    build,
    accepts=frozenset({"discrete", "masks", "images", "agents", "turns"}),
    presets=Path(__file__).with_name("presets.toml"),
    defaults=defaults,
)
