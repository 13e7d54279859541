"""Score the greedy policy on fresh episodes, without disturbing training."""

import logging
from contextlib import closing

import numpy as np
import torch

from dicore.adapters.source import EnvSource
from dicore.config import RunConfig
from dicore.errors import RunError
from dicore.hooks import Score
from dicore.protocols import Env, Policy
from dicore.run import machine
from dicore.run.collector import blank_memory
from dicore.seeding import Stream, derive, seeded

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
    """Each `occasion` during training has episodes of its own; so does the final one, None."""
    stream = Stream.FINAL_EVALUATION if occasion is None else Stream.EVALUATION
    most_copies = MOST_NATIVE_COPIES if source.simulator else MOST_HOST_COPIES
    copies = source.own_copies or min(episodes, most_copies)
    rounds = -(-episodes // copies)
    own_seed, *seeds = derive(config.seed, stream, 1 + rounds * copies, occasion or 0)
    returns: list[float] = []
    with seeded(own_seed), torch.no_grad(), machine.arithmetic(threads=1):
        env = source.open(copies, device, config.workers, config.worker_timeout)
        with closing(env):
            for start in range(0, episodes, copies):
                env.reset(seeds[start : start + copies])
                returns.extend(_play_round(policy, env, config.eval.max_episode_steps))
    counted = np.array(returns[:episodes])
    return Score(episodes, float(counted.mean()), float(counted.std()))


def _play_round(policy: Policy, env: Env, step_limit: int) -> np.ndarray:
    """One episode from each copy: taking the first few to end would favour short ones."""
    outcome = env.outcome
    memory = blank_memory(policy, outcome.terminated)
    returns, playing = np.zeros(env.copies), np.ones(env.copies, bool)
    for step in range(1, step_limit + 1):
        action, memory, _ = policy.act(outcome.observation, memory, explore=False)
        env.step(action)
        returns += np.where(playing, outcome.reward.numpy(force=True), 0)
        if not np.isfinite(returns).all():
            copy = np.isfinite(returns).argmin()
            raise RunError(
                f"Evaluation copy {copy} gave a reward that is NaN or infinite, at its step {step}."
            )
        playing &= ~outcome.last.numpy(force=True)
        if not playing.any():
            return returns
    logging.getLogger("dicore").warning(
        "%d evaluation episodes were cut off after %d steps (eval.max_episode_steps).",
        playing.sum(),
        step_limit,
    )
    return returns
