"""Help for testing plugins: the conformance suite, and ways to reach a plugin's parts."""

from dicore.testing.conformance import checks_for
from dicore.testing.environments import env_checks_for
from dicore.testing.harness import OneSample, assembled, disagreement, make_sample, make_step

__all__ = [
    "OneSample",
    "assembled",
    "checks_for",
    "disagreement",
    "env_checks_for",
    "make_sample",
    "make_step",
]
