"""Use the policy in a run folder."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dicore.adapters.codec import Codec, blank_frame
from dicore.adapters.host import as_observation
from dicore.adapters.source import EnvSource, Factory
from dicore.config import RunConfig, resolve
from dicore.errors import UsageError
from dicore.hooks import Score
from dicore.protocols import Policy
from dicore.run.assembly import CPU, build_agent
from dicore.run.collector import blank_memory
from dicore.run.evaluation import score_policy
from dicore.run.folder import RunFolder
from dicore.run.plan import load_algorithm
from dicore.seeding import preserved_rngs


class TrainedPolicy:
    """Acts on one observation at a time, in the environment's own form and units."""

    def __init__(self, policy: Policy, codec: Codec, config: RunConfig) -> None:
        self.policy, self.codec, self.config = policy, codec, config
        self._frame = blank_frame(codec.spec, copies=1)
        self._observation = as_observation(self._frame)
        self.reset()

    def reset(self) -> None:
        """Start a new episode. Only a recurrent policy has anything to forget."""
        self._memory: Tensor | None = blank_memory(self.policy, torch.empty(1))

    @torch.no_grad()
    def act(self, observation: Any, mask: Any = None, *, explore: bool = False) -> Any:
        """The greedy action. Give `mask` if the environment has one outside its observation."""
        try:
            frame = self.codec.encode_observation(observation, mask)
        except (ValueError, TypeError, LookupError) as error:
            space = self.codec.observation_space
            raise UsageError(f"Expected one observation from {space}: {error!r}") from error
        for name, value in frame.items():
            self._frame[name][0] = value
        action, self._memory, _ = self.policy.act(self._observation, self._memory, explore)
        return self.codec.decode_action(np.asarray(action[0]))


def load(run: str | os.PathLike[str], *, encoder: nn.Module | None = None) -> TrainedPolicy:
    """Open a run's policy. Nothing in the folder is executed, and no environment is made.

    A run that was trained with a custom `encoder` needs one of the same shape here.
    """
    settings, record, weights = RunFolder(run).read()
    if record["custom_encoder"] and encoder is None:
        raise UsageError(f"{run} was trained with a custom encoder: load it with encoder=...")
    algorithm = load_algorithm(str(settings.get("algorithm")))
    config = resolve(algorithm.config, settings)
    codec = Codec.from_json(record["spaces"])
    with preserved_rngs():
        agent, progress = build_agent(algorithm, config, codec.spec, encoder)
    progress.steps.copy_(progress.total)
    try:
        agent.policy.load_state_dict(weights)
    except RuntimeError as error:
        raise UsageError(f"The weights in {run} do not fit its config. {error}") from error
    return TrainedPolicy(agent.policy, codec, config)


def evaluate(
    run: str | os.PathLike[str],
    env: str | Factory | None = None,
    *,
    episodes: int | None = None,
    encoder: nn.Module | None = None,
) -> Score:
    """Score a run's policy, as `di eval` does: by default in the environment that it trained in."""
    trained = load(run, encoder=encoder)
    config = trained.config
    if episodes is not None and episodes < 1:
        raise UsageError(f"The number of episodes must be at least 1, not {episodes}.")
    is_own_env = env in (None, config.env)
    source = EnvSource(env or config.env, config.env_args if is_own_env else {})
    if source.spec != trained.codec.spec:
        raise UsageError(
            f"The policy cannot play {source.name}. It was trained with {trained.codec}, "
            f"and that environment has {source.codec}."
        )
    return score_policy(trained.policy, source, config, CPU, episodes or config.eval.final_episodes)
