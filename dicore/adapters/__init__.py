"""Turn Gymnasium environments and torch simulators into the `Env` protocol.

The modules that worker processes need (`codec`, `games`, `block`) do not import torch.
"""
