"""Proximal policy optimisation (Schulman et al., 2017)."""

from pathlib import Path
from typing import Any

from dicore.kit.rollout import Rollout
from dicore.kit.stochastic import StochasticPolicy
from dicore.plugin import Agent, Algorithm, Context
from dicore.spec import TRAITS, EnvSpec

from .config import PPOConfig
from .critic import Critic
from .learner import LogRatios, PPOLearner, joint_log_ratio

__all__ = ["ALGORITHM", "PPOConfig", "build", "defaults"]


def build(
    config: PPOConfig,
    spec: EnvSpec,
    context: Context,
    central_critic: bool = False,
    log_ratios: LogRatios = joint_log_ratio,
) -> Agent:
    """A team shares its weights. Variants change what the critic sees, or what is clipped."""
    if not spec.action.dimensions:
        config.refuse_changed("initial_std", because="without continuous actions")
    normalise = config.normalise_observations
    policy = StochasticPolicy(spec, config.network, context, normalise, config.initial_std)
    critic = Critic(config, spec, policy.body.size, context, central_critic)
    learner = PPOLearner(config, spec, policy, critic, context, log_ratios)
    return Agent(policy, Rollout(config.horizon), learner, capture_acting=True)


def defaults(spec: EnvSpec) -> dict[str, Any]:
    if "images" in spec.traits:
        return {
            "learning_rate": 2.5e-4,
            "epochs": 4,
            "share_body": True,
            "network": {"hidden": [512], "activation": "relu"},
        }
    return {"entropy_weight": 0.0} if "continuous" in spec.traits else {}


ALGORITHM = Algorithm(
    PPOConfig,
    build,
    accepts=frozenset(TRAITS) - {"turns"},
    presets=Path(__file__).with_name("presets.toml"),
    defaults=defaults,
)
