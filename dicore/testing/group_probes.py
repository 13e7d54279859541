"""The probes again, for teams and for players who take turns."""

from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from dicore.testing.probes import Info, Probe, Task

NAMES = ("first", "second")


class _Pair:
    def __init__(self, task: Task, traits: frozenset[str]) -> None:
        self.metadata: Info = {}
        self.possible_agents = list(NAMES)
        self.probes = {name: Probe(task, traits) for name in NAMES}

    def observation_space(self, agent: str) -> Any:
        return self.probes[agent].observation_space

    def action_space(self, agent: str) -> Any:
        return self.probes[agent].action_space

    def _start(self, seed: int | None) -> tuple[Info, Info]:
        self.agents = list(NAMES)
        starts = {
            name: probe.reset(seed=None if seed is None else 2 * seed + number)
            for number, (name, probe) in enumerate(self.probes.items())
        }
        observations, infos = _by_field(starts)
        return observations, infos


class TeamProbe(_Pair, ParallelEnv):  # type: ignore[misc]
    """Each agent plays a probe of its own."""

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        return self._start(seed)

    def step(self, actions: Info) -> tuple[Info, ...]:
        results = {name: self.probes[name].step(action) for name, action in actions.items()}
        self.agents = [name for name, result in results.items() if not any(result[2:4])]
        return _by_field(results)


class TurnProbe(_Pair, AECEnv):  # type: ignore[misc]
    """Each player in turn answers a cue. The first to be wrong loses; otherwise it is a draw."""

    def reset(self, seed: int | None = None, options: Info | None = None) -> None:
        self.views, self.infos = self._start(seed)
        self.agent_selection = NAMES[0]
        self.terminations, self.truncations = (dict.fromkeys(NAMES, False) for _ in range(2))

    def observe(self, agent: str) -> Any:
        return self.views[agent]

    def step(self, action: Any) -> None:
        mover = self.agent_selection
        is_wrong = self.probes[mover].step(action)[1] < 1
        self.rewards = {name: is_wrong * (-1 if name == mover else 1) for name in NAMES}
        self.terminations = dict.fromkeys(NAMES, is_wrong or mover == NAMES[1])
        self.agent_selection = NAMES[1 - NAMES.index(mover)]


def _by_field(results: dict[str, Any]) -> tuple[Info, ...]:
    columns = zip(*results.values(), strict=True)
    return tuple(dict(zip(results, column, strict=True)) for column in columns)
