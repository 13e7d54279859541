"""QMIX (Rashid et al., 2018): agents act on their own values, and learn through the team's."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicore import tree
from dicore.config import Count, Size
from dicore.kit import returns
from dicore.kit.networks import Encoder, Width
from dicore.kit.optim import Target
from dicore.kit.q_learning import QConfig, QNetwork, QPolicy, estimate, td_loss
from dicore.kit.recurrent import RecurrentConfig
from dicore.kit.teams import alive, global_features, global_view
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Metrics, Observation, Phase, Sample
from dicore.spec import EnvSpec


class TeamConfig(QConfig):
    steps: Count = 1_000_000
    copies: Size = 16
    batch_size: Size = 32
    network: RecurrentConfig = RecurrentConfig(hidden=(64,), recurrent="gru")


class QMIXConfig(TeamConfig):
    mixer_width: Width = 32
    """The width of the mixing network's hidden layer."""
    hypernetwork_width: Width = 64
    """The width of the networks that turn the global state into the mixer's weights."""


class MonotonicMixer(nn.Module):
    """No weight is negative, so each agent's best action is also the team's."""

    def __init__(self, config: QMIXConfig, spec: EnvSpec) -> None:
        super().__init__()
        self.encoder = Encoder(global_features(spec))
        state, hidden, width = self.encoder.size, config.hypernetwork_width, config.mixer_width

        def hypernetwork(outputs: int) -> nn.Sequential:
            return nn.Sequential(nn.Linear(state, hidden), nn.ReLU(), nn.Linear(hidden, outputs))

        self.first_weights, self.first_bias = (
            hypernetwork(spec.agents * width),
            nn.Linear(state, width),
        )
        self.last_weights, self.last_bias = hypernetwork(width), hypernetwork(1)

    def forward(self, values: Tensor, observation: Observation) -> Tensor:
        """[..., agent] -> [...]"""
        state = self.encoder(global_view(observation))
        weights = self.first_weights(state).abs().unflatten(-1, (values.shape[-1], -1))
        hidden = functional.elu((values[..., None] * weights).sum(-2) + self.first_bias(state))
        mixed = (hidden * self.last_weights(state).abs()).sum(-1)
        return torch.add(mixed, self.last_bias(state).squeeze(-1))


class TeamLearner(nn.Module):
    """Learns the mean of the agents' rewards, through any mixer."""

    def __init__(self, config: TeamConfig, q: QNetwork, mixer: nn.Module, context: Context) -> None:
        super().__init__()
        self.config, self.q, self.mixer = config, q, mixer
        self.optimiser = config.optimiser(self.parameters(), context.progress)
        self.target, self.target_mixer = Target(q, config.target), Target(mixer, config.target)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    def update(self, buffer: Buffer) -> Metrics:
        config, sample = self.config, buffer.sample()
        taken, best_later = estimate(config, self.q, self.target.network, sample)
        now = tree.select(sample.steps.observation, slice(config.trained_steps))
        value = self.mixer(taken[..., 0] * alive(now), now)
        target = self.targets(sample, best_later[..., 0])
        as_one = sample.steps._replace(observation=now._replace(alive=None))
        loss, priority = td_loss(config, sample._replace(steps=as_one), value - target)

        self.optimiser.minimise(loss)
        self.target.follow()
        self.target_mixer.follow()
        buffer.revise(sample.key, priority)
        return {"loss": loss, "value": value.mean(), "target": target.mean()}

    @torch.no_grad()
    def targets(self, sample: Sample, best_later: Tensor) -> Tensor:
        config, steps = self.config, sample.steps
        # Those cut off by a time limit still have a future. The team ends when nobody has one.
        has_future = alive(steps.next_observation) | (alive(steps.observation) & ~steps.terminated)
        ahead = slice(config.n_step - 1, None)
        later = tree.select(steps.next_observation, ahead)
        later_value: Tensor = self.target_mixer.network(best_later * has_future[ahead], later)
        rewards, bootstrap = returns.n_step(
            steps.reward.mean(-1), ~has_future.any(-1), sample.valid, config.discount, config.n_step
        )
        return rewards + bootstrap * later_value


def build_team(config: TeamConfig, spec: EnvSpec, context: Context, mixer: nn.Module) -> Agent:
    q = QNetwork(config, spec, context)
    buffer = config.replay.build(config.batch_size, context.progress, config.window)
    policy, learner = QPolicy(config, q, context), TeamLearner(config, q, mixer, context)
    return Agent(policy, buffer, learner, capture_acting=True)


def build(config: QMIXConfig, spec: EnvSpec, context: Context) -> Agent:
    return build_team(config, spec, context, MonotonicMixer(config, spec))


ALGORITHM = Algorithm(
    QMIXConfig,
    build,
    accepts=frozenset({"agents", "discrete", "masks", "images"}),
    needs=frozenset({"agents"}),
    presets=Path(__file__).with_name("presets.toml"),
)
