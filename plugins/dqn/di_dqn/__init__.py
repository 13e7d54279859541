"""Deep Q-learning (Mnih et al., 2015).

With double targets (van Hasselt et al., 2016) and a dueling head (Wang et al., 2016).
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicore import tree
from dicore.config import Count, Positive
from dicore.kit import returns
from dicore.kit.actions import chosen, epsilon_greedy, masked
from dicore.kit.networks import Body, NetworkConfig
from dicore.kit.off_policy import OffPolicyConfig
from dicore.kit.optim import Target, TargetConfig
from dicore.kit.replay import ReplayConfig
from dicore.kit.schedules import EpsilonConfig
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Decision, Metrics, Observation, Phase, Sample
from dicore.spec import EnvSpec


class DQNConfig(OffPolicyConfig):
    steps: Count = 200_000
    copies: Count = 4
    learning_rate: Positive = 1e-3
    anneal: bool = True
    max_grad_norm: Positive | None = 10.0
    batch_size: Count = 128
    n_step: Count = 3
    network: NetworkConfig = NetworkConfig(hidden=(128, 128))
    replay: ReplayConfig = ReplayConfig(capacity=100_000)
    target: TargetConfig = TargetConfig(period=100, rate=1)
    epsilon: EpsilonConfig = EpsilonConfig()
    double: bool = True
    """The trained network picks the next action, and the target network values it."""
    dueling: bool = True
    """Learn a state's value and its actions' advantages apart."""
    huber: Positive | None = None
    """Errors beyond this count linearly. none: all are squared."""


class QNetwork(nn.Module):
    def __init__(self, config: DQNConfig, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        self.dueling = config.dueling
        self.body = Body(spec.features, config.network, context.encoder)
        self.head = nn.Linear(self.body.size, spec.action.choices[0] + config.dueling)

    def forward(self, observation: Observation) -> Tensor:
        outputs: Tensor = self.head(self.body(observation.features))
        if not self.dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(-1, keepdim=True)


class DQNPolicy(nn.Module):
    memory_size = 0

    def __init__(self, config: DQNConfig, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        self.config, self.context = config, context
        self.q = QNetwork(config, spec, context)

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        values = masked(self.q(observation), observation.mask)
        if not explore:
            return Decision(values.argmax(-1, keepdim=True))
        progress = self.context.progress
        is_warm = progress.steps >= self.config.warm_up
        epsilon = torch.where(is_warm, self.config.epsilon.at(progress), 1)
        return Decision(epsilon_greedy(values, epsilon)[..., None])


class DQNLearner(nn.Module):
    def __init__(self, config: DQNConfig, q: QNetwork, context: Context) -> None:
        super().__init__()
        self.config, self.q = config, q
        self.target = Target(q, config.target)
        self.optimiser = config.optimiser(q.parameters(), context.progress)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    @torch.no_grad()
    def targets(self, sample: Sample) -> Tensor:
        config, steps = self.config, sample.steps
        later = tree.select(steps.next_observation, slice(config.n_step - 1, None))
        values = self.target.network(later)
        best = masked(self.q(later) if config.double else values, later.mask).argmax(-1)
        rewards, bootstrap = returns.n_step(
            steps.reward, steps.terminated, sample.valid, config.discount, config.n_step
        )
        return rewards + bootstrap * chosen(values, best)

    def update(self, buffer: Buffer) -> Metrics:
        sample = buffer.sample()
        target = self.targets(sample)
        now = tree.select(sample.steps, slice(1))
        value = chosen(self.q(now.observation), now.action[..., 0])
        if self.config.huber is None:
            losses = 0.5 * (value - target).square()
        else:
            losses = functional.huber_loss(value, target, reduction="none", delta=self.config.huber)
        loss = (sample.weight * losses).mean()

        self.optimiser.minimise(loss)
        self.target.follow()
        buffer.revise(sample.key, (value - target).abs()[0])
        return {"loss": loss, "value": value.mean()}


def build(config: DQNConfig, spec: EnvSpec, context: Context) -> Agent:
    policy = DQNPolicy(config, spec, context)
    buffer = config.replay.build(config.batch_size, context.progress, window=config.n_step)
    return Agent(policy, buffer, DQNLearner(config, policy.q, context), capture_acting=True)


def defaults(spec: EnvSpec) -> dict[str, Any]:
    if "images" not in spec.traits:
        return {}
    return {
        "learning_rate": 2.5e-4,
        "batch_size": 32,
        "network": {"hidden": [512]},
        "replay": {"capacity": 50_000},
        "target": {"period": 250},
    }


ALGORITHM = Algorithm(
    DQNConfig,
    build,
    accepts=frozenset({"discrete", "masks", "images"}),
    presets=Path(__file__).with_name("presets.toml"),
    defaults=defaults,
)
