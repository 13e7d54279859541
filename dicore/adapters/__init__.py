"""Turn Gymnasium and PettingZoo environments, and torch simulators, into the `Env` protocol.

The modules that worker processes need (`block`, and all that it imports) do not import torch.
"""
