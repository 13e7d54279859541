import math

import torch
from torch import Tensor, nn

from dicore.kit.actions import ActionDistribution
from dicore.kit.networks import Body, initialise_orthogonally
from dicore.kit.normalise import ObservationNormaliser
from dicore.plugin import Context
from dicore.protocols import Decision, Observation
from dicore.spec import EnvSpec

from .config import PPOConfig


class PPOPolicy(nn.Module):
    memory_size = 0

    def __init__(self, config: PPOConfig, spec: EnvSpec, context: Context) -> None:
        super().__init__()
        self.actions = spec.action
        self.normaliser = ObservationNormaliser(spec, config.normalise_observations)
        self.body = Body(spec.features, config.network, context.encoder)
        self.head = nn.Linear(self.body.size, sum(spec.action.choices) + spec.action.dimensions)
        self.body.initialise_orthogonally()
        initialise_orthogonally(self.head, gain=0.01)
        log_std = torch.full((spec.action.dimensions,), math.log(config.initial_std))
        self.log_std = nn.Parameter(log_std) if spec.action.dimensions else None

    def distribution(self, hidden: Tensor, mask: Tensor | None) -> ActionDistribution:
        return ActionDistribution(self.actions, self.head(hidden), self.log_std, mask)

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        hidden = self.body(self.normaliser(observation).features)
        distribution = self.distribution(hidden, observation.mask)
        if not explore:
            return Decision(distribution.mode())
        action = distribution.sample()
        return Decision(action, extras={"log_prob": distribution.log_prob(action)})
