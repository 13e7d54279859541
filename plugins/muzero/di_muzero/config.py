from typing import Annotated

from pydantic import Field

from dicore.config import Count, Fraction, NonNegative, Positive, Size, Whole
from dicore.kit.networks import NetworkConfig, Width
from dicore.kit.off_policy import OffPolicyConfig
from dicore.kit.optim import TargetConfig
from dicore.kit.replay import ReplayConfig


class MuZeroConfig(OffPolicyConfig):
    steps: Count = 200_000
    copies: Size = 32
    discount: Fraction = 0.997
    learning_rate: Positive = 3e-3
    anneal: bool = True
    max_grad_norm: Positive | None = 5.0
    batch_size: Size = 128
    updates_per_cycle: Count = 4
    warm_up: Whole = 1000
    """Steps before the first update."""
    n_step: Size = 10
    network: NetworkConfig = NetworkConfig(hidden=(64,))
    replay: ReplayConfig = ReplayConfig(capacity=50_000, prioritised=True)
    target: TargetConfig = TargetConfig(period=50, rate=1)
    state_size: Annotated[Width, Field(gt=1)] = 32
    """The width of the model's hidden state."""
    unroll: Size = 5
    """Steps that the model is trained to look ahead."""
    simulations: Size = 16
    """Nodes that each search adds to its tree."""
    temperature: Positive = 1.0
    """While exploring, an action's chance is its visits to the power of 1 / temperature."""
    noise_share: Fraction = 0.25
    """While exploring, the share of the root's prior that is Dirichlet noise."""
    noise_concentration: Positive = 0.3
    """The alpha of that noise: the smaller, the more it favours a single action."""
    support_limit: Positive = 20.0
    """The largest squashed value that can be predicted. 20 is about 420 in raw units."""
    support_size: Annotated[Width, Field(gt=1)] = 41
    """Evenly spaced points from minus that limit to plus it."""
    value_weight: NonNegative = 0.5
    """The weight of the value's loss, beside the policy's and the reward's."""
