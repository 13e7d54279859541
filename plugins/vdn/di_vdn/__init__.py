"""Value decomposition networks (Sunehag et al., 2018): the team's value is its agents' sum."""

from torch import Tensor, nn

import di_qmix
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Observation
from dicore.spec import EnvSpec


class Sum(nn.Module):
    def forward(self, values: Tensor, observation: Observation) -> Tensor:
        return values.sum(-1)


def build(config: di_qmix.TeamConfig, spec: EnvSpec, context: Context) -> Agent:
    return di_qmix.build_team(config, spec, context, Sum())


ALGORITHM = Algorithm(
    di_qmix.TeamConfig,
    build,
    accepts=di_qmix.ALGORITHM.accepts,
    needs=di_qmix.ALGORITHM.needs,
    presets=di_qmix.ALGORITHM.presets,
)
