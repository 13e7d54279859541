"""Deep Q-learning (Mnih et al., 2015).

With double targets (van Hasselt et al., 2016) and a dueling head (Wang et al., 2016).
"""

from functools import partial
from pathlib import Path
from typing import Any

from dicore.errors import UsageError
from dicore.kit.q_learning import QConfig, QLearner, QNetwork, QPolicy, Update, estimate, td_loss
from dicore.kit.turns import TurnReplay
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Sample
from dicore.spec import EnvSpec


def objective(config: QConfig, online: QNetwork, lagging: QNetwork, sample: Sample) -> Update:
    value, best_later = estimate(config, online, lagging, sample)
    target = config.n_step_targets(sample, best_later)
    loss, priority = td_loss(config, sample, value - target)
    return Update(loss, priority, {"value": value.mean(), "target": target.mean()})


def build(config: QConfig, spec: EnvSpec, context: Context) -> Agent:
    """A team learns independently with shared weights, and players learn by self-play."""
    q = QNetwork(config, spec, context)
    replay = config.replay.build(config.batch_size, context.progress, config.window)
    if spec.players and (config.window > 1 or config.network.recurrent):
        raise UsageError("Where players take turns, dqn needs n_step=1 and no recurrence.")
    buffer: Buffer = TurnReplay(replay, spec.players) if spec.players else replay
    learner = QLearner(config, q, partial(objective, config), context)
    return Agent(QPolicy(config, q, context), buffer, learner, capture_acting=True)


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
