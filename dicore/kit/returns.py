"""Returns and advantages, as pure functions of [time, ...] tensors.

Bootstrapping stops at termination. Traces stop at termination and at truncation.
"""

import torch
from torch import Tensor

from dicore import tree


def discounted_sums(values: Tensor, discounts: Tensor) -> Tensor:
    """x[t] = values[t] + discounts[t] * x[t + 1], with nothing after the end.

    Each round doubles the span that is summed, so T steps take log2(T) rounds.
    """
    span = 1
    while span < len(values):
        further = values[:-span] + discounts[:-span] * values[span:]
        values = torch.cat([further, values[-span:]])
        discounts = torch.cat([discounts[:-span] * discounts[span:], discounts[-span:]])
        span *= 2
    return values


def advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    discount: float,
    trace_decay: float,
) -> Tensor:
    """Generalised advantage estimation (Schulman et al., 2016)."""
    td_error = reward + discount * ~terminated * next_value - value
    return discounted_sums(td_error, discount * trace_decay * ~(terminated | truncated))


def n_step(
    reward: Tensor, terminated: Tensor, valid: Tensor, discount: float, n: int
) -> tuple[Tensor, Tensor]:
    """The two terms of `target = rewards + bootstrap * V(next_observation[t + n - 1])`.

    A window of T steps from one episode gives T - n + 1 of each. As padding repeats the last
    real step, a return that is cut short bootstraps from that step's next observation.
    """
    valid = tree.align(valid, reward)
    discounts = discount ** torch.arange(n, device=reward.device)
    rewards = ((reward * valid).unfold(0, n, 1) * discounts).sum(-1)
    bootstrap = discount ** valid.unfold(0, n, 1).sum(-1) * ~terminated[n - 1 :]
    return rewards, bootstrap


def squash(values: Tensor, epsilon: float = 1e-3) -> Tensor:
    """Shrink values to about their square root (Pohlen et al., 2018)."""
    return values.sign() * ((values.abs() + 1).sqrt() - 1) + epsilon * values


def unsquash(squashed: Tensor, epsilon: float = 1e-3) -> Tensor:
    # The quadratic's root, in the form that does not cancel in float32.
    shifted = squashed.abs() + 1 + epsilon
    root = 2 * shifted / (1 + (1 + 4 * epsilon * shifted).sqrt())
    return squashed.sign() * (root.square() - 1)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Use this in place of `values[mask].mean()`, whose shape depends on the data."""
    weights = tree.align(weights, values).expand_as(values)
    return (values * weights).sum() / weights.sum().clamp(min=1e-8)
