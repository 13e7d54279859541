"""Help for testing plugins: the conformance suite, and ways to reach a plugin's parts."""

from dicore.testing.conformance import checks_for
from dicore.testing.harness import assembled, disagreement, make_sample, make_step

__all__ = ["assembled", "checks_for", "disagreement", "make_sample", "make_step"]
