"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicore import tree
from dicore.config import NonNegative
from dicore.kit.actions import gaussian_log_prob
from dicore.kit.networks import Body, NetworkConfig
from dicore.kit.off_policy import OffPolicyConfig
from dicore.kit.optim import Target
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Decision, Metrics, Observation, Phase, Sample, Step
from dicore.spec import EnvSpec

LOG_STD_RANGE = (-20, 2)


class SACConfig(OffPolicyConfig):
    network: NetworkConfig = NetworkConfig(hidden=(256, 256))
    temperature: NonNegative = 1.0
    """The weight of entropy against reward: its first value, if it is learned."""
    learn_temperature: bool = True
    """Adjust the temperature until the policy's entropy meets the target."""
    target_entropy: float | None = None
    """For actions scaled to [-1, 1]. none: minus the number of dimensions."""

    def model_post_init(self, context: Any) -> None:
        if not self.learn_temperature:
            self.refuse_changed("target_entropy", because="unless 'learn_temperature' is true")
        elif self.temperature == 0:
            raise ValueError("a temperature of 0 needs learn_temperature=false")


class SACPolicy(nn.Module):
    memory_size = 0

    def __init__(self, config: SACConfig, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        self.warm_up, self.context = config.warm_up, context
        self.body = Body(spec.features, config.network, context.encoder)
        self.head = nn.Linear(self.body.size, 2 * spec.action.dimensions)

    def forward(self, observation: Observation) -> tuple[Tensor, Tensor]:
        mean, log_std = self.head(self.body(observation.features)).chunk(2, -1)
        return mean, log_std.clamp(*LOG_STD_RANGE)

    def sample(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """A squashed Gaussian action that gradients flow through, and its log density."""
        mean, log_std = self(observation)
        noise = torch.randn(mean.shape, device=mean.device)
        unsquashed = mean + noise * log_std.exp()
        # log(1 - tanh(u)^2), in a form that does not round to log(0).
        log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
        return unsquashed.tanh(), (gaussian_log_prob(noise, log_std) - log_slope).sum(-1)

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        if not explore:
            return Decision(self(observation)[0].tanh())
        action, _ = self.sample(observation)
        uniform = 2 * torch.rand(action.shape, device=action.device) - 1
        return Decision(torch.where(self.context.progress.steps < self.warm_up, uniform, action))


class TwinCritics(nn.Module):
    def __init__(self, config: SACConfig, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        dimensions = spec.action.dimensions
        bodies = [
            Body(spec.features, config.network, context.encoder, dimensions) for _ in range(2)
        ]
        self.bodies = nn.ModuleList(bodies)
        self.heads = nn.ModuleList(nn.Linear(body.size, 1) for body in bodies)

    def forward(self, observation: Observation, action: Tensor) -> Tensor:
        """[..., 2]"""
        twins = zip(self.bodies, self.heads, strict=True)
        return torch.cat([head(body(observation.features, action)) for body, head in twins], -1)


# A further loss for the critics, given them, a batch of steps, and their values of its actions.
Penalty = Callable[[TwinCritics, Step, Tensor], Tensor]


class SACLearner(nn.Module):
    def __init__(
        self,
        config: SACConfig,
        spec: EnvSpec,
        policy: SACPolicy,
        context: Context,
        penalty: Penalty | None = None,
    ) -> None:
        super().__init__()
        self.config, self.policy, self.penalty = config, policy, penalty
        self.critics = TwinCritics(config, spec, context)
        self.target = Target(self.critics, config.target)
        log_temperature = torch.tensor(config.temperature).log()
        self.log_temperature = nn.Parameter(log_temperature, config.learn_temperature)
        entropy = config.target_entropy
        self.target_entropy = -spec.action.dimensions if entropy is None else entropy
        self.critic_optimiser = config.optimiser(self.critics.parameters(), context.progress)
        actor_parameters = [*policy.parameters(), self.log_temperature]
        self.actor_optimiser = config.optimiser(actor_parameters, context.progress)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    @torch.no_grad()
    def targets(self, sample: Sample) -> Tensor:
        later = tree.select(sample.steps.next_observation, -1)
        action, log_prob = self.policy.sample(later)
        value = self.target.network(later, action).amin(-1)
        soft_value = value - self.log_temperature.exp() * log_prob
        return self.config.n_step_targets(sample, soft_value[None])[0]

    def update(self, buffer: Buffer) -> Metrics:
        sample = buffer.sample()
        now = tree.select(sample.steps, 0)
        target = self.targets(sample)
        values = self.critics(now.observation, now.action)
        errors = values - target[:, None]
        critic_loss = 0.5 * (sample.weight * errors.square().sum(-1)).mean()
        if self.penalty is not None:
            critic_loss = critic_loss + self.penalty(self.critics, now, values)
        self.critic_optimiser.minimise(critic_loss)

        action, log_prob = self.policy.sample(now.observation)
        value = self.critics(now.observation, action).amin(-1).mean()
        entropy, temperature = -log_prob.mean(), self.log_temperature.detach().exp()
        loss = -value - temperature * entropy
        if self.config.learn_temperature:
            loss = loss + self.log_temperature * (entropy.detach() - self.target_entropy)
        self.actor_optimiser.minimise(loss)

        self.target.follow()
        buffer.revise(sample.key, errors.abs().mean(-1))
        return {"loss": critic_loss, "value": value, "entropy": entropy, "temperature": temperature}


def build(config: SACConfig, spec: EnvSpec, context: Context) -> Agent:
    policy = SACPolicy(config, spec, context)
    buffer = config.replay.build(config.batch_size, context.progress, window=config.n_step)
    return Agent(policy, buffer, SACLearner(config, spec, policy, context), capture_acting=True)


def defaults(spec: EnvSpec) -> dict[str, Any]:
    return {"replay": {"capacity": 50_000}} if "images" in spec.traits else {}


ALGORITHM = Algorithm(
    SACConfig,
    build,
    accepts=frozenset({"continuous", "images"}),
    presets=Path(__file__).with_name("presets.toml"),
    defaults=defaults,
)
