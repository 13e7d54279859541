import math

import torch
from torch import Tensor, nn

from dicore import tree
from dicore.kit import returns
from dicore.kit.networks import Body, initialise_orthogonally
from dicore.kit.normalise import Normaliser, RewardScaler
from dicore.plugin import Context
from dicore.protocols import Buffer, Metrics, Observation, Phase
from dicore.spec import EnvSpec

from .config import PPOConfig
from .policy import PPOPolicy


def clipped_objective(
    ratio: Tensor, advantage: Tensor, clip: float, dual_clip: float | None = None
) -> Tensor:
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    if dual_clip is None:
        return objective
    return torch.where(advantage < 0, torch.maximum(objective, dual_clip * advantage), objective)


class Critic(nn.Module):
    def __init__(
        self, config: PPOConfig, spec: EnvSpec, policy: PPOPolicy, context: Context
    ) -> None:
        super().__init__()
        self.body = None
        if not config.share_body:
            self.body = Body(spec.features, config.network, context.encoder)
            self.body.initialise_orthogonally()
        self.head = nn.Linear((self.body or policy.body).size, 1)
        initialise_orthogonally(self.head, gain=1)

    def forward(self, observation: Observation, actor_hidden: Tensor | None) -> Tensor:
        hidden = actor_hidden if self.body is None else self.body(observation.features)
        value: Tensor = self.head(hidden)[..., 0]
        return value


class PPOLearner(nn.Module):
    def __init__(
        self, config: PPOConfig, spec: EnvSpec, policy: PPOPolicy, context: Context
    ) -> None:
        super().__init__()
        self.config, self.policy = config, policy
        self.critic = Critic(config, spec, policy, context)
        self.optimiser = config.optimiser(self.parameters(), context.progress, epsilon=1e-5)
        self.value_normaliser = Normaliser()
        self.reward_scaler = RewardScaler((config.copies,), config.discount)

        # What `prepare` leaves for `update`.
        shape = (config.horizon, config.copies)
        self.advantage = nn.Buffer(torch.zeros(shape))
        self.value_target = nn.Buffer(torch.zeros(shape))
        minibatches = math.ceil(math.prod(shape) / config.batch_size)
        size = math.ceil(math.prod(shape) / minibatches)
        self.deals = nn.Buffer(torch.zeros(config.epochs * minibatches, size, dtype=torch.long))
        self.dealt = nn.Buffer(torch.zeros(1, dtype=torch.long))

    def phases(self) -> list[Phase]:
        return [
            Phase("prepare", self.prepare),
            Phase("update", self.update, count=len(self.deals), capture=True),
            Phase("normalise", self.normalise),
        ]

    @torch.no_grad()
    def prepare(self, buffer: Buffer) -> Metrics:
        """Find the advantages, and deal the rollout into minibatches."""
        config, steps = self.config, buffer.sample().steps
        value = self.value(steps.observation)
        # A next value is the next row's, except where an episode or the rollout ends.
        next_value, is_end = value.roll(-1, 0), steps.last.clone()
        is_end[-1] = True
        next_value[is_end] = self.value(tree.select(steps.next_observation, is_end))
        reward = steps.reward
        if config.scale_rewards:
            reward = self.reward_scaler(reward, steps.last)
        ends = (steps.terminated, steps.truncated)
        advantage = returns.advantages(
            reward, value, next_value, *ends, config.discount, config.trace_decay
        )

        if config.normalise_values:
            self.value_normaliser.update(value + advantage)
        self.value_target.copy_(self.value_normaliser(value + advantage))
        self.advantage.copy_((advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8))
        self._deal()
        return {"value": value.mean()}

    def value(self, observation: Observation) -> Tensor:
        """In the units of the rewards."""
        observation = self.policy.normaliser(observation)
        shared = self.policy.body(observation.features) if self.config.share_body else None
        return self.value_normaliser.restore(self.critic(observation, shared))

    def update(self, buffer: Buffer) -> Metrics:
        config, policy = self.config, self.policy
        index = self.deals[self.dealt][0]
        self.dealt.add_(1)
        rollout = (buffer.sample().steps, self.advantage, self.value_target)
        steps, advantage, value_target = tree.map_tensors(
            lambda tensor: tensor.flatten(0, 1)[index], rollout
        )

        observation = policy.normaliser(steps.observation)
        hidden = policy.body(observation.features)
        distribution = policy.distribution(hidden, observation.mask)
        log_ratio = (distribution.log_prob(steps.action) - steps.extras["log_prob"]).sum(-1)
        ratio = log_ratio.exp()
        objective = clipped_objective(ratio, advantage, config.clip, config.dual_clip).mean()
        value_loss = (self.critic(observation, hidden) - value_target).square().mean()
        entropy = distribution.entropy().sum(-1).mean()

        loss = config.value_weight * value_loss - objective - config.entropy_weight * entropy
        self.optimiser.minimise(loss)
        kl = (ratio - 1 - log_ratio).mean()
        return {"objective": objective, "value_loss": value_loss, "entropy": entropy, "kl": kl}

    def normalise(self, buffer: Buffer) -> Metrics:
        """Last of all, so that the updates see observations as the acting policy saw them."""
        self.policy.normaliser.update(buffer.sample().steps.observation)
        return {}

    def _deal(self) -> None:
        count = self.advantage.numel()
        for epoch in self.deals.view(self.config.epochs, -1):
            order = torch.randperm(count, device=epoch.device)
            # A few steps are dealt twice where the minibatches do not divide the rollout.
            epoch.copy_(torch.cat([order, order[: len(epoch) - count]]))
        self.dealt.zero_()
