import math
from typing import Annotated

from pydantic import Field

from dicore.config import Count, Fraction, NonNegative, Positive, Size
from dicore.kit.optim import DiscountedConfig
from dicore.kit.recurrent import RecurrentConfig


class PPOConfig(DiscountedConfig):
    steps: Count = 1_000_000
    copies: Size = 16
    horizon: Size = 128
    discount: Fraction = 0.995
    learning_rate: Positive = 1e-3
    anneal: bool = True
    max_grad_norm: Positive | None = 0.5
    network: RecurrentConfig = RecurrentConfig(activation="tanh")
    epochs: Size = 8
    """Passes over each rollout."""
    batch_size: Size = 256
    """Steps in a minibatch, at most. A rollout is dealt into minibatches of equal size."""
    trace_decay: Fraction = 0.95
    """The lambda of generalised advantage estimation."""
    clip: Positive = 0.2
    """How far from 1 a probability ratio can still gain."""
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    """The largest ratio at which a bad action is still pushed down (Ye et al., 2020)."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's loss."""
    entropy_weight: NonNegative = 0.01
    """The weight of the bonus for staying random."""
    initial_std: Positive = 1.0
    """The first spread of continuous actions, which run from -1 to 1."""
    share_body: bool = False
    """Let the critic read the actor's features, not the observation. Always so if recurrent."""
    sequence: Size | None = None
    """Steps that gradients flow back through. none: up to 16 if the network is recurrent."""
    normalise_observations: bool = True
    """Standardise vectors by their running mean and spread."""
    normalise_values: bool = True
    """Let the critic predict standardised returns."""
    scale_rewards: bool = False
    """Divide rewards by the spread of the running return."""

    @property
    def shares_body(self) -> bool:
        return self.share_body or self.network.recurrent is not None

    @property
    def window(self) -> int:
        return self.sequence or (math.gcd(self.horizon, 16) if self.network.recurrent else 1)

    def model_post_init(self, context: object) -> None:
        if self.network.recurrent is None:
            self.refuse_changed("sequence", because="unless the network is recurrent")
        if self.horizon % self.window:
            raise ValueError("'sequence' must divide 'horizon'")
