"""Generative adversarial imitation (Ho and Ermon, 2016).

A discriminator learns to tell demonstrations from the agent's own steps, and the agent is paid
for fooling it. The environment's reward is stored, and never read.
"""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicore import tree
from dicore.config import Count, NonNegative, Positive, Settings, Size
from dicore.kit.actions import as_input
from dicore.kit.networks import Encoder, NetworkConfig, dense_layers
from dicore.kit.normalise import ObservationNormaliser
from dicore.kit.offline import Dataset
from dicore.kit.optim import Adam
from dicore.plugin import AddOn, Agent, Context
from dicore.protocols import Buffer, Learner, Metrics, Phase, Sample, Step
from dicore.spec import TRAITS, EnvSpec


class GAILConfig(Settings):
    network: NetworkConfig = NetworkConfig(activation="tanh")
    learning_rate: Positive = 3e-4
    """The discriminator's."""
    batch_size: Size = 128
    """Steps of each kind in one of its updates."""
    every: Count = 8
    """Updates of the agent between those of the discriminator."""
    gradient_penalty: NonNegative = 1.0
    """Keeps the discriminator's slope gentle between the two kinds of step."""


class Discriminator(nn.Module):
    """The logit that a step is a demonstration."""

    def __init__(self, config: GAILConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.actions = spec.action
        self.normaliser, self.encoder = ObservationNormaliser(spec), Encoder(spec.features)
        inputs = self.encoder.size + sum(spec.action.choices) + spec.action.dimensions
        sizes = (inputs, *config.network.hidden)
        self.layers = dense_layers(sizes, config.network.activation).append(nn.Linear(sizes[-1], 1))

    def encode(self, steps: Step) -> Tensor:
        observation = self.encoder(self.normaliser(steps.observation).features)
        return torch.cat([observation, as_input(steps.action, self.actions)], -1)

    def forward(self, encoded: Tensor) -> Tensor:
        logit: Tensor = self.layers(encoded)[..., 0]
        return logit


class LearnedReward(nn.Module):
    """A buffer whose samples carry the discriminator's present reward, -log(1 - D)."""

    def __init__(
        self, inner: Buffer, discriminator: Discriminator, demonstrations: Dataset
    ) -> None:
        super().__init__()
        self.inner, self.discriminator, self.demonstrations = inner, discriminator, demonstrations

    def allocate(self, example: Step) -> None:
        self.inner.allocate(example)
        self.demonstrations.allocate(example)

    def add(self, step: Step) -> None:
        self.inner.add(step)

    @torch.no_grad()
    def sample(self) -> Sample:
        sample = self.inner.sample()
        reward = functional.softplus(self.discriminator(self.discriminator.encode(sample.steps)))
        return sample._replace(steps=sample.steps._replace(reward=reward))

    def revise(self, key: Tensor, priority: Tensor) -> None:
        self.inner.revise(key, priority)


class GAILLearner(nn.Module):
    def __init__(self, config: GAILConfig, inner: Learner, rewards: LearnedReward) -> None:
        super().__init__()
        self.config, self.inner = config, inner
        self.discriminator, self.demonstrations = rewards.discriminator, rewards.demonstrations
        self.optimiser = Adam(self.discriminator.parameters(), config.learning_rate)

    def phases(self) -> list[Phase]:
        every = self.config.every
        own = Phase("discriminate", self.discriminate, period=every, unit="updates", capture=True)
        return [*self.inner.phases(), own]

    def discriminate(self, buffer: Buffer) -> Metrics:
        discriminator = self.discriminator
        steps = tree.map_tensors(lambda tensor: tensor.flatten(0, 1), buffer.sample().steps)
        rows = torch.randint(len(steps.last), (self.config.batch_size,), device=steps.last.device)
        own, shown = tree.select(steps, rows), tree.select(self.demonstrations.sample().steps, 0)
        for batch in (own, shown):
            discriminator.normaliser.update(batch.observation)
        own_input, shown_input = discriminator.encode(own), discriminator.encode(shown)
        own_logit, shown_logit = discriminator(own_input), discriminator(shown_input)
        loss = (functional.softplus(own_logit) + functional.softplus(-shown_logit)).mean()

        share = torch.rand(len(rows), 1, device=rows.device)
        between = own_input.lerp(shown_input, share).detach().requires_grad_()
        (slope,) = torch.autograd.grad(discriminator(between).sum(), between, create_graph=True)
        penalty = slope.square().sum(-1).mean()
        self.optimiser.minimise(loss + self.config.gradient_penalty * penalty)
        accuracy = torch.cat([own_logit < 0, shown_logit > 0]).float().mean()
        return {"discriminator_loss": loss, "discriminator_accuracy": accuracy}


def wrap(agent: Agent, config: GAILConfig, spec: EnvSpec, context: Context) -> Agent:
    demonstrations = Dataset(context, config.batch_size)
    buffer = LearnedReward(agent.buffer, Discriminator(config, spec), demonstrations)
    return replace(agent, buffer=buffer, learner=GAILLearner(config, agent.learner, buffer))


ADD_ON = AddOn(
    GAILConfig,
    wrap,
    accepts=frozenset(TRAITS) - {"agents", "turns"},
    presets=Path(__file__).with_name("presets.toml"),
    reads_data=True,
)
