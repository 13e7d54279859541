"""Multi-agent PPO (Yu et al., 2022): agents act on what they see; the critic sees everything."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import di_ppo

ALGORITHM = replace(
    di_ppo.ALGORITHM,
    build=partial(di_ppo.build, central_critic=True),
    needs=frozenset({"agents"}),
    presets=Path(__file__).with_name("presets.toml"),
)
