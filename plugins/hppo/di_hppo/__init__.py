"""Hybrid PPO (Fan et al., 2019).

A discrete and a continuous actor share their first layers and a critic. Each has a probability
ratio of its own, so that one reaching its clip does not stop the other from learning.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import di_ppo
from dicore.plugin import Agent, Context
from dicore.spec import EnvSpec


def separate_log_ratios(branches: int, entries: Tensor) -> Tensor:
    return torch.stack([entries[..., :branches].sum(-1), entries[..., branches:].sum(-1)], -1)


def build(config: di_ppo.PPOConfig, spec: EnvSpec, context: Context) -> Agent:
    log_ratios = partial(separate_log_ratios, spec.action.branches)
    return di_ppo.build(config, spec, context, log_ratios=log_ratios)


ALGORITHM = replace(
    di_ppo.ALGORITHM,
    build=build,
    accepts=di_ppo.ALGORITHM.accepts - {"discrete", "branches", "continuous"},
    needs=frozenset({"hybrid"}),
    presets=Path(__file__).with_name("presets.toml"),
)
