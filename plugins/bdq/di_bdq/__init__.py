"""Branching dueling Q-learning (Tavakoli et al., 2018).

Each dimension of the action is a branch with its own advantages, so that outputs grow with
the sum of the branches' sizes, not their product. Continuous dimensions are cut into bins.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from dicore.kit.networks import Width, dense_layers
from dicore.kit.q_learning import (
    QConfig,
    QLearner,
    QNetwork,
    QPolicy,
    Update,
    dueling_values,
    estimate,
    td_loss,
)
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Decision, Observation, Sample
from dicore.spec import ActionSpec, EnvSpec


class BDQConfig(QConfig):
    bins: Annotated[int, Field(ge=2, le=4096)] = 7
    """Evenly spaced values, bounds included, for each continuous dimension."""
    branch_hidden: tuple[Width, ...] = (64,)
    """Widths of the layers that the value and each branch have to themselves."""
    targets: Literal["mean", "branch"] = "mean"
    """Every branch learns from the mean of their next values, or each from its own."""


class BranchingHead(nn.Module):
    def __init__(self, config: BDQConfig, inputs: int, choices: tuple[int, ...]) -> None:
        super().__init__()
        sizes = (inputs, *config.branch_hidden)

        def stream(outputs: int) -> nn.Sequential:
            layers = dense_layers(sizes, config.network.activation)
            return layers.append(nn.Linear(sizes[-1], outputs))

        self.value = stream(1) if config.dueling else None
        self.branches = nn.ModuleList(stream(size) for size in choices)

    def forward(self, hidden: Tensor) -> Tensor:
        outputs = [branch(hidden) for branch in self.branches]
        if self.value is not None:
            value = self.value(hidden)
            outputs = [dueling_values(value, advantages) for advantages in outputs]
        return torch.cat(outputs, -1)


class BinnedPolicy(nn.Module):
    """Turns the bins that a policy chooses into continuous values."""

    def __init__(self, chooser: QPolicy, bins: int) -> None:
        super().__init__()
        self.chooser, self.bins, self.memory_size = chooser, bins, chooser.memory_size

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        decision = self.chooser.act(observation, memory, explore)
        return decision._replace(action=decision.action * (2 / (self.bins - 1)) - 1)


def objective(config: BDQConfig, online: QNetwork, lagging: QNetwork, sample: Sample) -> Update:
    if sample.steps.action.is_floating_point():
        bins = ((sample.steps.action + 1) / 2 * (config.bins - 1)).round().long()
        sample = sample._replace(steps=sample.steps._replace(action=bins))
    value, best_later = estimate(config, online, lagging, sample)
    if config.targets == "mean":
        best_later = best_later.mean(-1, keepdim=True)
    loss, priority = td_loss(config, sample, value - config.n_step_targets(sample, best_later))
    return Update(loss, priority, {"value": value.mean()})


def build(config: BDQConfig, spec: EnvSpec, context: Context) -> Agent:
    dimensions = spec.action.dimensions
    if dimensions:
        spec = replace(spec, action=ActionSpec((config.bins,) * dimensions))
    else:
        config.refuse_changed("bins", because="on actions that are discrete already")
    q = QNetwork(config, spec, context)
    q.head = BranchingHead(config, q.body.size, spec.action.choices)
    chooser = QPolicy(config, q, context)
    policy = BinnedPolicy(chooser, config.bins) if dimensions else chooser
    buffer = config.replay.build(config.batch_size, context.progress, config.window)
    learner = QLearner(config, q, partial(objective, config), context)
    return Agent(policy, buffer, learner, capture_acting=True)


ALGORITHM = Algorithm(
    BDQConfig,
    build,
    accepts=frozenset({"discrete", "branches", "continuous", "masks", "images"}),
    presets=Path(__file__).with_name("presets.toml"),
)
