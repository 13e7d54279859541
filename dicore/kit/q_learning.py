"""What Q-learners share: the network, epsilon-greedy acting, the TD error and the update.

Values have an axis for the action's branches, which is of length 1 for a plain discrete action.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicore import tree
from dicore.config import Count, Positive, Size
from dicore.kit.actions import ILLEGAL, by_branch, chosen, epsilon_greedy, masked
from dicore.kit.off_policy import OffPolicyConfig
from dicore.kit.optim import Target, TargetConfig
from dicore.kit.recurrent import RecurrentBody, RecurrentConfig
from dicore.kit.replay import ReplayConfig
from dicore.kit.returns import weighted_mean
from dicore.kit.schedules import EpsilonConfig
from dicore.kit.teams import present
from dicore.plugin import Context
from dicore.protocols import Buffer, Decision, Metrics, Observation, Phase, Sample
from dicore.spec import EnvSpec

RECURRENT_SEQUENCE = 8


class QConfig(OffPolicyConfig):
    steps: Count = 200_000
    copies: Size = 4
    learning_rate: Positive = 1e-3
    anneal: bool = True
    max_grad_norm: Positive | None = 10.0
    batch_size: Size = 128
    n_step: Size = 3
    network: RecurrentConfig = RecurrentConfig(hidden=(128, 128))
    replay: ReplayConfig = ReplayConfig(capacity=100_000)
    target: TargetConfig = TargetConfig(period=100, rate=1)
    epsilon: EpsilonConfig = EpsilonConfig()
    double: bool = True
    """The trained network picks the next action, and the target network values it."""
    dueling: bool = True
    """Learn a state's value and its actions' advantages apart."""
    huber: Positive | None = None
    """Errors beyond this count linearly. none: all are squared."""
    sequence: Size | None = None
    """Steps of each window that are trained on. none: 8 if the network is recurrent, else 1."""

    @property
    def trained_steps(self) -> int:
        return self.sequence or (RECURRENT_SEQUENCE if self.network.recurrent else 1)

    @property
    def window(self) -> int:
        return self.trained_steps + self.n_step - 1

    def losses(self, errors: Tensor) -> Tensor:
        if self.huber is None:
            return 0.5 * errors.square()
        zeros = torch.zeros_like(errors)
        return functional.huber_loss(errors, zeros, reduction="none", delta=self.huber)


def dueling_values(value: Tensor, advantages: Tensor) -> Tensor:
    """Wang et al. (2016). `value` broadcasts against the advantages."""
    return value + advantages - advantages.mean(-1, keepdim=True)


class QHead(nn.Linear):
    def __init__(self, inputs: int, choices: int, dueling: bool) -> None:
        super().__init__(inputs, choices + dueling)
        self.dueling = dueling

    def forward(self, input: Tensor) -> Tensor:
        outputs = super().forward(input)
        return dueling_values(outputs[..., :1], outputs[..., 1:]) if self.dueling else outputs


class QNetwork(nn.Module):
    """Its `head` gives a value for every choice, with the branches end to end."""

    def __init__(self, config: QConfig, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        self.choices = spec.action.choices
        self.body = RecurrentBody(spec.features, config.network, context.encoder)
        self.head: nn.Module = QHead(self.body.size, sum(self.choices), config.dueling)

    def forward(
        self, observation: Observation, memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Values as [..., branch, choice], far below all others where illegal; and the memory."""
        hidden, memory = self.body(observation.features, memory)
        return by_branch(masked(self.head(hidden), observation.mask), self.choices), memory


class QPolicy(nn.Module):
    def __init__(self, config: QConfig, q: QNetwork, context: Context) -> None:
        super().__init__()
        self.config, self.q, self.context = config, q, context
        self.memory_size = q.body.memory_size

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        values, memory = self.q(observation, memory)
        if not explore:
            return Decision(values.argmax(-1), memory)
        progress = self.context.progress
        is_warm = progress.steps >= self.config.warm_up
        epsilon = torch.where(is_warm, self.config.epsilon.at(progress), 1)
        return Decision(epsilon_greedy(values, epsilon), memory)


class Estimates(NamedTuple):
    """Both are [trained steps, batch, (agent), branch]."""

    taken: Tensor  # of the stored actions, with gradients
    best_later: Tensor  # of the greedy actions `n_step` later, by the target network


def estimate(
    config: QConfig,
    online: QNetwork,
    target: QNetwork,
    sample: Sample,
    for_target: Sample | None = None,
) -> Estimates:
    """`for_target` is the same window with the target network's own starting memory."""
    hidden, memories = online.body.unroll(sample, config.trained_steps)
    values = by_branch(online.head(hidden), online.choices)
    taken = chosen(values, sample.steps.action[: config.trained_steps])
    with torch.no_grad():
        ahead = slice(config.n_step - 1, None)
        later = tree.select(sample.steps.next_observation, ahead)
        target_memories = target.body.memories(sample if for_target is None else for_target)
        later_values, _ = target(later, tree.select(target_memories, ahead))
        picker = online(later, tree.select(memories, ahead))[0] if config.double else later_values
        # Where no action is legal the episode is over, and the value must still be ordinary.
        best = chosen(later_values, picker.argmax(-1))
        return Estimates(taken, torch.where(best > ILLEGAL, best, 0))


def td_loss(config: QConfig, sample: Sample, errors: Tensor) -> tuple[Tensor, Tensor]:
    """The loss over real steps of living agents, and each window's mean error, as its priority."""
    counted = tree.align(present(sample)[: len(errors)], errors).expand_as(errors)
    weighted = tree.align(sample.weight[None], errors) * config.losses(errors)
    sizes = (errors.detach().abs() * counted).transpose(0, 1).flatten(1).sum(1)
    counts = counted.transpose(0, 1).flatten(1).sum(1)
    return weighted_mean(weighted, counted), sizes / counts.clamp(min=1)


class Update(NamedTuple):
    loss: Tensor
    priority: Tensor
    metrics: Metrics


# From the trained network, the target network and a sample. Variants of Q-learning differ here.
Objective = Callable[[QNetwork, QNetwork, Sample], Update]


class QLearner(nn.Module):
    def __init__(
        self, config: QConfig, q: QNetwork, objective: Objective, context: Context
    ) -> None:
        super().__init__()
        self.config, self.q, self.objective = config, q, objective
        self.target = Target(q, config.target)
        self.optimiser = config.optimiser(q.parameters(), context.progress)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    def update(self, buffer: Buffer) -> Metrics:
        sample = buffer.sample()
        loss, priority, metrics = self.objective(self.q, self.target.network, sample)
        self.optimiser.minimise(loss)
        self.target.follow()
        buffer.revise(sample.key, priority)
        return {"loss": loss, **metrics}
