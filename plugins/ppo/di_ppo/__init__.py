"""Proximal policy optimisation (Schulman et al., 2017)."""

from pathlib import Path
from typing import Any

from dicore.kit.rollout import Rollout
from dicore.plugin import Agent, Algorithm, Context
from dicore.spec import TRAITS, EnvSpec

from .config import PPOConfig
from .learner import PPOLearner
from .policy import PPOPolicy


def build(config: PPOConfig, spec: EnvSpec, context: Context) -> Agent:
    policy = PPOPolicy(config, spec, context)
    learner = PPOLearner(config, spec, policy, context)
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
    accepts=frozenset(TRAITS),
    presets=Path(__file__).with_name("presets.toml"),
    defaults=defaults,
)
