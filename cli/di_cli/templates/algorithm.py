"""A small actor-critic in ordinary PyTorch. Make it your own."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from dicore.config import Count, Fraction, Positive, RunConfig, Size
from dicore.kit import returns
from dicore.kit.networks import Body, NetworkConfig
from dicore.kit.rollout import Rollout
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Decision, Metrics, Observation, Phase
from dicore.spec import EnvSpec


class Config(RunConfig):
    steps: Count = 300_000
    copies: Size = 16
    horizon: Size = 16
    discount: Fraction = 0.98
    """The weight of the next step's reward against this one's."""
    learning_rate: Positive = 3e-3
    """Adam's step size."""
    hidden: Count = 64
    """The width of the hidden layer."""


def network(config: Config, spec: EnvSpec, context: Context, outputs: int) -> nn.Module:
    body = Body(spec.features, NetworkConfig(hidden=(config.hidden,)), context.encoder)
    return nn.Sequential(body, nn.Linear(body.size, outputs))


class Actor(nn.Module):
    memory_size = 0

    def __init__(self, config: Config, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        self.logits = network(config, spec, context, spec.action.choices[0])

    def forward(self, observation: Observation) -> Categorical:
        return Categorical(logits=self.logits(observation.features))

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        distribution = self(observation)
        action = distribution.sample() if explore else distribution.mode
        return Decision(action[..., None])


class Trainer(nn.Module):
    def __init__(self, config: Config, spec: EnvSpec, actor: Actor, context: Context) -> None:
        super().__init__()
        self.config, self.actor = config, actor
        self.critic = network(config, spec, context, 1)
        self.optimiser = torch.optim.Adam(self.parameters(), config.learning_rate)

    def phases(self) -> list[Phase]:
        return [Phase("update", self.update)]

    def update(self, buffer: Buffer) -> Metrics:
        steps = buffer.sample().steps
        value = self.critic(steps.observation.features)[..., 0]
        with torch.no_grad():
            next_value = self.critic(steps.next_observation.features)[..., 0]
            ends = (steps.terminated, steps.truncated)
            discount = self.config.discount
            advantage = returns.advantages(steps.reward, value, next_value, *ends, discount, 0.9)
            target = value + advantage
        log_prob = self.actor(steps.observation).log_prob(steps.action[..., 0])
        loss = ((value - target).square() - advantage * log_prob).mean()

        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"loss": loss, "value": value.mean()}


def build(config: Config, spec: EnvSpec, context: Context) -> Agent:
    actor = Actor(config, spec, context)
    return Agent(actor, Rollout(config.horizon), Trainer(config, spec, actor, context))


ALGORITHM = Algorithm(
    Config,
    build,
    accepts=frozenset({"discrete", "images"}),
    presets=Path(__file__).with_name("presets.toml"),
)
