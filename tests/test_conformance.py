"""The conformance suite, on every algorithm in the catalogue."""

import pytest

from dicore import registry
from dicore.testing import checks_for

VARIANTS = [(row.name, {}) for row in registry.catalogue() if row.kind == "algorithm"]
VARIANTS += [("dqn", {"replay.prioritised": True})]
CHECKS = {
    "-".join([name, *settings, label]): check
    for name, settings in VARIANTS
    for label, check in checks_for(name, **settings).items()
}


@pytest.mark.parametrize("label", CHECKS)
def test_conforms(label):
    CHECKS[label]()
