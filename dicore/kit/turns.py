"""Let a single-agent learner train on a game, by showing each player only its own turns."""

import torch
from torch import Tensor, nn

from dicore import tree
from dicore.kit.replay import Replay
from dicore.protocols import Sample, Step

LONG_AGO = -(2**62)


class TurnReplay(nn.Module):
    """A move's transition stays open, gathering rewards, until that player's next turn or the
    end of its game. Open ones are sampled as not valid."""

    def __init__(self, replay: Replay, players: int) -> None:
        super().__init__()
        assert replay.window == 1, "neighbouring rows belong to different players"
        self.replay, self.players = replay, players

    def allocate(self, example: Step) -> None:
        self.replay.allocate(self._opened(example))
        # For each copy and player, the time of the open move, or -1.
        self.open_since = nn.Buffer(torch.full_like(example.reward, -1, dtype=torch.long))

    def add(self, step: Step) -> None:
        replay, to_play = self.replay, step.observation.to_play
        assert to_play is not None
        players = torch.arange(self.players, device=to_play.device)
        still_open = torch.where(step.first[:, None], -1, self.open_since)
        self.open_since.copy_(torch.where(to_play[:, None] == players, replay.written, still_open))
        replay.add(self._opened(step))

        copies = torch.arange(replay.copies, device=to_play.device)
        for player in range(self.players):
            since = self.open_since[:, player]
            is_open = since >= (replay.written - replay.rows).clamp(min=0)
            place = (since % replay.rows, copies)
            old = tree.select(replay.steps, place)
            terminated = step.terminated[:, player]
            closes = terminated | (step.next_observation.to_play == player)
            new = old._replace(
                reward=old.reward + step.reward[:, player],
                terminated=terminated,
                next_observation=step.next_observation,
                extras=old.extras | {"closed": closes},
            )
            tree.put(replay.steps, place, tree.where(is_open, new, old))
            since.copy_(torch.where(closes, -1, since))

    def sample(self) -> Sample:
        sample = self.replay.sample()
        closed = sample.steps.extras["closed"]
        # An open move has no error yet. A key that looks stale keeps its priority for later.
        return sample._replace(valid=closed, key=torch.where(closed[0], sample.key, LONG_AGO))

    def revise(self, key: Tensor, priority: Tensor) -> None:
        self.replay.revise(key, priority)

    def _opened(self, step: Step) -> Step:
        no = torch.zeros_like(step.last)
        extras = step.extras | {"closed": no}
        return step._replace(reward=no.float(), terminated=no, truncated=no, extras=extras)
