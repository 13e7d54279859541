"""Whether this torch's compiler can be trusted with steps that change their inputs."""

import torch
from packaging.version import Version

# 2.11 overwrote an environment's state before the buffer had read it, with no error.
OLDEST_TRUSTED = (2, 13)


def is_trusted() -> bool:
    return Version(torch.__version__).release >= OLDEST_TRUSTED
