"""Monte Carlo tree search over a batch of games, for any model with `root` and `step`.

The model is called once for each simulation, on all games. The walks down and up each tree
are compiled by Numba.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar, cast

import numba
import numpy as np
import torch
from torch import Tensor

from dicore.kit.actions import masked
from dicore.protocols import Observation

UNEXPANDED = 0  # the root is nobody's child
# The exploration constants of Schrittwieser et al. (2020).
EXPLORATION = 1.25
EXPLORATION_BASE = 19652

Function = TypeVar("Function", bound=Callable[..., object])


class Node(NamedTuple):
    """Values are for the player to move. The reward is for the one who moved here."""

    state: Tensor
    logits: Tensor
    value: Tensor
    reward: Tensor
    discount: Tensor  # negative if the turn has passed to an opponent, and 0 at the game's end
    mask: Tensor | None = None


class Model(Protocol):
    def root(self, observation: Observation) -> Node: ...

    def step(self, state: Tensor, action: Tensor) -> Node: ...


class Trees(NamedTuple):
    """Arrays of [game, node], or of [game, node, action]. Node n is made by simulation n."""

    prior: np.ndarray  # -1 where illegal
    child: np.ndarray
    parent: np.ndarray
    visits: np.ndarray
    value: np.ndarray  # the mean of the returns seen from here
    reward: np.ndarray
    discount: np.ndarray
    bounds: np.ndarray  # [game, 2]: the lowest and highest action value in the tree


def search(
    model: Model,
    observation: Observation,
    simulations: int,
    noise_share: float = 0,
    noise_concentration: float = 1,
) -> tuple[Tensor, Tensor]:
    """For each action at the root: its share of the visits, and its mean return."""
    root = model.root(observation)
    (games, actions), device = root.logits.shape, root.logits.device
    trees = _plant(games, simulations + 1, actions)
    states = root.state.new_empty(simulations + 1, *root.state.shape)
    every_game = torch.arange(games, device=device)

    def record(number: int, node: Node, prior: Tensor) -> None:
        states[number] = node.state
        prior = prior if node.mask is None else torch.where(node.mask, prior, -1)
        trees.prior[:, number] = prior.numpy(force=True)
        trees.value[:, number] = node.value.numpy(force=True)
        trees.reward[:, number] = node.reward.numpy(force=True)
        trees.discount[:, number] = node.discount.numpy(force=True)

    prior = masked(root.logits, root.mask).softmax(-1)
    if noise_share:
        draws = torch.distributions.Gamma(torch.full_like(prior, noise_concentration), 1).sample()
        noise = masked(draws.log(), root.mask).softmax(-1)  # Dirichlet, over the legal actions
        prior = prior.lerp(noise, noise_share)
    record(0, root, prior)
    for number in range(1, simulations + 1):
        parents, moves = (torch.from_numpy(part).to(device) for part in _descend(trees, number))
        leaf = model.step(states[parents, every_game], moves)
        record(number, leaf, masked(leaf.logits, leaf.mask).softmax(-1))
        _back_up(trees, number)

    children = trees.child[:, 0]
    returns = trees.reward + trees.discount * trees.value
    visits, values = (
        torch.from_numpy(np.take_along_axis(array, children, 1) * (children != UNEXPANDED))
        for array in (trees.visits, returns)
    )
    return (visits / simulations).to(device), values.to(device)


def _plant(games: int, nodes: int, actions: int) -> Trees:
    def zeros(dtype: type, *shape: int) -> np.ndarray:
        return np.zeros((games, nodes, *shape), dtype)

    return Trees(
        prior=zeros(np.float32, actions),
        child=zeros(np.int64, actions),
        parent=zeros(np.int64),
        visits=zeros(np.float32) + 1,
        value=zeros(np.float32),
        reward=zeros(np.float32),
        discount=zeros(np.float32),
        bounds=np.tile(np.array([np.inf, -np.inf], np.float32), (games, 1)),
    )


def _compiled(function: Function) -> Function:
    return cast(Function, numba.njit(cache=True)(function))


@_compiled
def _descend(trees: Trees, new_node: int) -> tuple[np.ndarray, np.ndarray]:
    """Follow the upper confidence bounds to an untried action, and hang the new node there."""
    games = len(trees.child)
    parents, moves = np.empty(games, np.int64), np.empty(games, np.int64)
    for game in range(games):
        node, move = 0, _most_promising(trees, game, 0)
        while trees.child[game, node, move] != UNEXPANDED:
            node = trees.child[game, node, move]
            move = _most_promising(trees, game, node)
        trees.child[game, node, move], trees.parent[game, new_node] = new_node, node
        parents[game], moves[game] = node, move
    return parents, moves


@_compiled
def _most_promising(trees: Trees, game: int, node: int) -> int:
    low, high = trees.bounds[game, 0], trees.bounds[game, 1]
    visits = trees.visits[game, node]
    growth = np.log((visits + EXPLORATION_BASE + 1) / EXPLORATION_BASE)
    curiosity = np.sqrt(visits) * (EXPLORATION + growth)
    best, best_score = 0, -np.inf
    for action in range(trees.child.shape[2]):
        prior, child = trees.prior[game, node, action], trees.child[game, node, action]
        if prior < 0:
            continue
        # An untried action is taken to be as good as its parent.
        value, tries = trees.value[game, node], 0.0
        if child != UNEXPANDED:
            value = (
                trees.reward[game, child] + trees.discount[game, child] * trees.value[game, child]
            )
            tries = trees.visits[game, child]
        scaled = min(max((value - low) / (high - low), 0.0), 1.0) if high > low else 0.0
        score = scaled + prior * curiosity / (1 + tries)
        if score > best_score:
            best, best_score = action, score
    return best


@_compiled
def _back_up(trees: Trees, leaf: int) -> None:
    for game in range(len(trees.child)):
        node, gain = leaf, trees.value[game, leaf]
        while node != 0:
            reward, discount = trees.reward[game, node], trees.discount[game, node]
            action_value = reward + discount * trees.value[game, node]
            trees.bounds[game, 0] = min(trees.bounds[game, 0], action_value)
            trees.bounds[game, 1] = max(trees.bounds[game, 1], action_value)
            gain = reward + discount * gain
            node = trees.parent[game, node]
            trees.visits[game, node] += 1
            trees.value[game, node] += (gain - trees.value[game, node]) / trees.visits[game, node]
