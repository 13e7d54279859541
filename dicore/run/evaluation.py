"""Score the greedy policy on fresh episodes, without disturbing training."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from dicore import tree
from dicore.adapters.source import EnvSource
from dicore.config import RunConfig
from dicore.errors import RunError
from dicore.hooks import Score
from dicore.protocols import Env, Observation, Outcome, Policy
from dicore.run import machine
from dicore.run.collector import blank_memory
from dicore.seeding import Stream, derive, seeded
from dicore.spec import EnvSpec

MOST_HOST_COPIES = 10
MOST_NATIVE_COPIES = 1024


def score_policy(
    policy: Policy,
    source: EnvSource,
    config: RunConfig,
    device: torch.device,
    episodes: int,
    occasion: int | None = None,
) -> Score:
    """Each `occasion` during training has episodes of its own; so does the final one, None.

    A team scores its agents' mean. A player takes each seat in turn, against random opponents.
    """
    stream = Stream.FINAL_EVALUATION if occasion is None else Stream.EVALUATION
    returns: list[float] = []
    with rounds(source, config, device, episodes, stream, occasion or 0) as started:
        for env in started:
            returns.extend(_score_round(policy, env, len(returns), config.eval.max_episode_steps))
    counted = np.array(returns[:episodes])
    return Score(episodes, float(counted.mean()), float(counted.std()))


@contextmanager
def rounds(
    source: EnvSource,
    config: RunConfig,
    device: torch.device,
    episodes: int,
    stream: Stream,
    occasion: int = 0,
) -> Iterator[Iterator[Env]]:
    """An environment, newly reset for each round, until that many episodes have been started."""
    most_copies = MOST_NATIVE_COPIES if source.simulator else MOST_HOST_COPIES
    copies = source.own_copies or min(episodes, most_copies)
    own_seed, *seeds = derive(config.seed, stream, 1 + episodes + copies, occasion)

    def start_each(env: Env) -> Iterator[Env]:
        for start in range(0, episodes, copies):
            env.reset(seeds[start : start + copies])
            yield env

    with seeded(own_seed), torch.no_grad(), machine.arithmetic(threads=1):
        env = source.open(copies, device, config.workers, config.worker_timeout)
        with closing(env):
            yield start_each(env)


def play(
    policy: Policy,
    env: Env,
    step_limit: int,
    is_random: Callable[[Observation], Tensor] | None = None,
    explore: bool = False,
) -> Iterator[tuple[Tensor, np.ndarray]]:
    """One episode in each copy: taking the first few to end would favour short ones.

    After each step, yields the action, and which copies it was part of the episode for.
    """
    outcome = env.outcome
    memory = blank_memory(policy, env.spec, env.copies, outcome.last.device)
    playing = np.ones(env.copies, bool)
    for _ in range(step_limit):
        action, memory, _extras = policy.act(outcome.observation, memory, explore)
        if is_random is not None:
            any_action = random_action(env.spec, outcome)
            action = tree.where(is_random(outcome.observation), any_action, action)
        env.step(action)
        yield action, playing
        playing = playing & ~outcome.last.numpy(force=True)
        if not playing.any():
            return
    logging.getLogger("dicore").warning(
        "%d evaluation episodes were cut off after %d steps (eval.max_episode_steps).",
        playing.sum(),
        step_limit,
    )


def _score_round(policy: Policy, env: Env, played: int, step_limit: int) -> np.ndarray:
    players, copies = env.spec.players, np.arange(env.copies)
    seats = (played + copies) % max(players, 1)
    own_seats = torch.from_numpy(seats).to(env.outcome.last.device)
    opponents = (lambda observation: own_seats != observation.to_play) if players else None
    returns = np.zeros(env.copies)
    for step, (_, playing) in enumerate(play(policy, env, step_limit, opponents), 1):
        rewards = env.outcome.reward.numpy(force=True).reshape(env.copies, -1)
        returns += np.where(playing, rewards[copies, seats] if players else rewards.mean(1), 0)
        if not np.isfinite(returns).all():
            copy = np.isfinite(returns).argmin()
            raise RunError(
                f"Evaluation copy {copy} gave a reward that is NaN or infinite, at its step {step}."
            )
    return returns


def random_action(spec: EnvSpec, outcome: Outcome) -> Tensor:
    """Uniform over the legal choices, and from -1 to 1."""
    actors, device = spec.actors(len(outcome.last)), outcome.last.device
    choices, mask = list(spec.action.choices), outcome.observation.mask
    parts = []
    if choices:
        lottery = 1 + torch.rand(*actors, sum(choices), device=device)
        branches = (lottery if mask is None else lottery * mask).split(choices, -1)
        parts += [branch.argmax(-1, keepdim=True) for branch in branches]
    if spec.action.dimensions:
        parts.append(2 * torch.rand(*actors, spec.action.dimensions, device=device) - 1)
    return torch.cat(parts, -1)
