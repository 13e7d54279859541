import torch
from torch import Tensor, nn

from dicore.kit.networks import Body, initialise_orthogonally
from dicore.kit.normalise import ObservationNormaliser
from dicore.kit.teams import global_features, global_view
from dicore.plugin import Context
from dicore.protocols import Observation
from dicore.spec import EnvSpec

from .config import PPOConfig


class Critic(nn.Module):
    """Each agent's value. A `central` one also sees the team's global state (Yu et al., 2022)."""

    def __init__(
        self, config: PPOConfig, spec: EnvSpec, actor_size: int, context: Context, central: bool
    ) -> None:
        super().__init__()
        self.own = (
            None if config.shares_body else Body(spec.features, config.network, context.encoder)
        )
        size = actor_size if self.own is None else self.own.size
        self.team = Body(global_features(spec), config.network, extra=size) if central else None
        team_spec = EnvSpec(global_features(spec) if central else {}, spec.action)
        self.team_normaliser = ObservationNormaliser(team_spec, config.normalise_observations)
        self.head = nn.Linear(size if self.team is None else self.team.size, 1)
        for body in (self.own, self.team):
            if body is not None:
                body.initialise_orthogonally()
        initialise_orthogonally(self.head, gain=1)

    def forward(
        self, raw: Observation, normalised: Observation, actor_hidden: Tensor | None
    ) -> Tensor:
        hidden = actor_hidden if self.own is None else self.own(normalised.features)
        assert hidden is not None
        if self.team is not None:
            state = self.team.encoder(self.team_normaliser(Observation(global_view(raw))).features)
            for_each_agent = state[..., None, :].expand(*hidden.shape[:-1], -1)
            hidden = self.team.layers(torch.cat([for_each_agent, hidden], -1))
        value: Tensor = self.head(hidden)[..., 0]
        return value

    def observe(self, raw: Observation) -> None:
        if self.team is not None:
            self.team_normaliser.update(Observation(global_view(raw)))
