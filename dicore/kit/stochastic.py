"""A policy that samples from an `ActionDistribution`, for any action space."""

import math

import torch
from torch import Tensor, nn

from dicore.kit.actions import ActionDistribution
from dicore.kit.networks import initialise_orthogonally
from dicore.kit.normalise import ObservationNormaliser
from dicore.kit.recurrent import RecurrentBody, RecurrentConfig
from dicore.plugin import Context
from dicore.protocols import Decision, Observation
from dicore.spec import EnvSpec


class StochasticPolicy(nn.Module):
    """While exploring, it stores each action's "log_prob", entry by entry."""

    def __init__(
        self,
        spec: EnvSpec,
        network: RecurrentConfig,
        context: Context,
        normalise: bool = True,
        initial_std: float = 1,
    ) -> None:
        super().__init__()
        self.actions = spec.action
        self.normaliser = ObservationNormaliser(spec, normalise)
        self.body = RecurrentBody(spec.features, network, context.encoder)
        self.memory_size = self.body.memory_size
        self.head = nn.Linear(self.body.size, sum(spec.action.choices) + spec.action.dimensions)
        self.body.dense.initialise_orthogonally()
        initialise_orthogonally(self.head, gain=0.01)
        log_std = torch.full((spec.action.dimensions,), math.log(initial_std))
        self.log_std = nn.Parameter(log_std) if spec.action.dimensions else None

    def distribution(self, hidden: Tensor, mask: Tensor | None) -> ActionDistribution:
        return ActionDistribution(self.actions, self.head(hidden), self.log_std, mask)

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        hidden, memory = self.body(self.normaliser(observation).features, memory)
        distribution = self.distribution(hidden, observation.mask)
        if not explore:
            return Decision(distribution.mode(), memory)
        action = distribution.sample()
        return Decision(action, memory, {"log_prob": distribution.log_prob(action)})
