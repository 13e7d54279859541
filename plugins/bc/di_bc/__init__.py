"""Behaviour cloning (Pomerleau, 1988): make the dataset's actions likely."""

from pathlib import Path

from torch import nn

from dicore.config import Count, Positive, Size
from dicore.kit.networks import NetworkConfig
from dicore.kit.offline import Dataset, refuse_collection_settings
from dicore.kit.optim import GradientConfig
from dicore.kit.recurrent import RecurrentConfig
from dicore.kit.stochastic import StochasticPolicy
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Metrics, Phase
from dicore.spec import TRAITS, EnvSpec


class BCConfig(GradientConfig):
    steps: Count = 10_000
    """Updates."""
    learning_rate: Positive = 1e-3
    anneal: bool = True
    network: NetworkConfig = NetworkConfig(hidden=(128, 128))
    batch_size: Size = 256
    """Steps in each update."""

    def model_post_init(self, context: object) -> None:
        refuse_collection_settings(self)


class BCLearner(nn.Module):
    def __init__(self, config: BCConfig, policy: StochasticPolicy, context: Context) -> None:
        super().__init__()
        self.policy = policy
        self.optimiser = config.optimiser(policy.parameters(), context.progress)

    def phases(self) -> list[Phase]:
        return [Phase("update", self.update, capture=True)]

    def update(self, buffer: Buffer) -> Metrics:
        policy, steps = self.policy, buffer.sample().steps
        policy.normaliser.update(steps.observation)
        hidden, _ = policy.body(policy.normaliser(steps.observation).features, None)
        distribution = policy.distribution(hidden, steps.observation.mask)
        loss = -distribution.log_prob(steps.action).sum(-1).mean()
        self.optimiser.minimise(loss)
        return {"loss": loss}


def build(config: BCConfig, spec: EnvSpec, context: Context) -> Agent:
    policy = StochasticPolicy(spec, RecurrentConfig(**config.network.model_dump()), context)
    learner = BCLearner(config, policy, context)
    return Agent(policy, Dataset(context, config.batch_size), learner, collects=False)


ALGORITHM = Algorithm(
    BCConfig,
    build,
    accepts=frozenset(TRAITS) - {"agents", "turns"},
    presets=Path(__file__).with_name("presets.toml"),
    reads_data=True,
)
