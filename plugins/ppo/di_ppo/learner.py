import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dicore import tree
from dicore.kit import returns
from dicore.kit.normalise import Normaliser, RewardScaler
from dicore.kit.returns import weighted_mean
from dicore.kit.stochastic import StochasticPolicy
from dicore.kit.teams import present
from dicore.plugin import Context
from dicore.protocols import Buffer, Metrics, Observation, Phase
from dicore.spec import EnvSpec

from .config import PPOConfig
from .critic import Critic

# From the log ratio of each entry of an action, those that are clipped separately: [..., groups].
LogRatios = Callable[[Tensor], Tensor]


def joint_log_ratio(entries: Tensor) -> Tensor:
    return entries.sum(-1, keepdim=True)


def clipped_objective(
    ratio: Tensor, advantage: Tensor, clip: float, dual_clip: float | None = None
) -> Tensor:
    objective = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
    if dual_clip is None:
        return objective
    return torch.where(advantage < 0, torch.maximum(objective, dual_clip * advantage), objective)


class PPOLearner(nn.Module):
    def __init__(
        self,
        config: PPOConfig,
        spec: EnvSpec,
        policy: StochasticPolicy,
        critic: Critic,
        context: Context,
        log_ratios: LogRatios,
    ) -> None:
        super().__init__()
        self.config, self.policy, self.critic, self.log_ratios = config, policy, critic, log_ratios
        self.optimiser = config.optimiser(self.parameters(), context.progress, epsilon=1e-5)
        self.value_normaliser = Normaliser()
        self.reward_scaler = RewardScaler(spec.earners(config.copies), config.discount)

        # What `prepare` leaves for `update`. A minibatch is a hand of windows.
        shape = (config.horizon, *spec.earners(config.copies))
        self.advantage = nn.Buffer(torch.zeros(shape))
        self.value_target = nn.Buffer(torch.zeros(shape))
        self.windows = config.horizon // config.window * config.copies
        hands = math.ceil(self.windows / max(config.batch_size // config.window, 1))
        hand_size = math.ceil(self.windows / hands)
        self.deals = nn.Buffer(torch.zeros(config.epochs * hands, hand_size, dtype=torch.long))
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
        config, sample = self.config, buffer.sample()
        steps, counted = sample.steps, present(sample)
        value, memory = self.value(steps.observation, steps.memory)
        # A next value is the next row's, except where an episode or the rollout ends.
        next_value, is_end = value.roll(-1, 0), steps.last.clone()
        is_end[-1] = True
        ends = is_end.nonzero(as_tuple=True)
        next_value[ends] = self.value(*tree.select((steps.next_observation, memory), ends))[0]
        reward = steps.reward
        if config.scale_rewards:
            reward = self.reward_scaler(reward, steps.last)
        advantage = returns.advantages(
            reward,
            value,
            next_value,
            steps.terminated,
            steps.truncated,
            config.discount,
            config.trace_decay,
        )

        if config.normalise_values:
            self.value_normaliser.update(value + advantage, counted)
        self.value_target.copy_(self.value_normaliser(value + advantage))
        living = ... if steps.observation.alive is None else counted  # indexing by a mask is slow
        spread, centre = torch.std_mean(advantage[living], correction=0)
        self.advantage.copy_((advantage - centre) / (spread + 1e-8))
        self._deal()
        return {"value": value[living].mean()}

    def value(self, raw: Observation, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The value, in the units of the rewards, and the policy's next memory."""
        observation, hidden = self.policy.normaliser(raw), None
        if self.config.shares_body:
            hidden, memory = self.policy.body(observation.features, memory)
        return self.value_normaliser.restore(self.critic(raw, observation, hidden)), memory

    def update(self, buffer: Buffer) -> Metrics:
        config, policy, rollout = self.config, self.policy, buffer.sample()
        rows = self._next_hand()
        steps, valid, advantage, value_target = tree.map_tensors(
            lambda tensor: tensor.flatten(0, 1)[rows],
            (rollout.steps, rollout.valid, self.advantage, self.value_target),
        )
        observation = policy.normaliser(steps.observation)
        sample = rollout._replace(steps=steps._replace(observation=observation), valid=valid)
        counted = present(sample)

        hidden, _ = policy.body.unroll(sample, config.window)
        distribution = policy.distribution(hidden, observation.mask)
        log_ratio = self.log_ratios(distribution.log_prob(steps.action) - steps.extras["log_prob"])
        ratio = log_ratio.exp()
        gains = clipped_objective(ratio, advantage[..., None], config.clip, config.dual_clip)
        objective = weighted_mean(gains.sum(-1), counted)
        value = self.critic(steps.observation, observation, hidden)
        value_loss = weighted_mean((value - value_target).square(), counted)
        entropy = weighted_mean(distribution.entropy().sum(-1), counted)

        loss = config.value_weight * value_loss - objective - config.entropy_weight * entropy
        self.optimiser.minimise(loss)
        kl = weighted_mean((ratio - 1 - log_ratio).sum(-1), counted)
        return {"objective": objective, "value_loss": value_loss, "entropy": entropy, "kl": kl}

    def normalise(self, buffer: Buffer) -> Metrics:
        """Last of all, so that the updates see observations as the acting policy saw them."""
        observation = buffer.sample().steps.observation
        self.policy.normaliser.update(observation)
        self.critic.observe(observation)
        return {}

    def _next_hand(self) -> Tensor:
        """[window, hand]: the steps of the next minibatch, each as `time * copies + copy`."""
        window, copies = self.config.window, self.config.copies
        hand = self.deals[self.dealt]
        self.dealt.add_(1)
        if window == 1:
            return hand
        times = hand // copies * window + torch.arange(window, device=hand.device)[:, None]
        return times * copies + hand % copies

    def _deal(self) -> None:
        for epoch in self.deals.view(self.config.epochs, -1):
            order = torch.randperm(self.windows, device=epoch.device)
            # A few windows are dealt twice where the minibatches do not divide the rollout.
            epoch.copy_(torch.cat([order, order[: len(epoch) - self.windows]]))
        self.dealt.zero_()
