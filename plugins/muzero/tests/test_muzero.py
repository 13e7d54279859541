import pytest
import torch

from di_env_tictactoe import TicTacToe
from di_muzero import reward_and_value_targets
from di_muzero.config import MuZeroConfig
from di_muzero.model import two_hot
from di_muzero.search import Node, search
from dicore import tree
from dicore.protocols import Observation
from dicore.testing import OneSample, assembled, make_sample, make_step


class Rules:
    """The true game as a model, with no knowledge but which moves are legal and which win."""

    game = TicTacToe()

    def root(self, observation):
        boards = observation.features["board"]
        nothing = torch.zeros(len(boards))
        return Node(boards, torch.zeros_like(boards), nothing, nothing, nothing, boards == 0)

    def step(self, state, action):
        state, reward, over = self.game.step(state, action[:, None])
        node = self.root(Observation({"board": state}))
        return node._replace(reward=reward.abs()[:, 0], discount=-1.0 * ~over)


def ply(mover, next_mover, reward=0, **ending):
    step = make_step(**ending)
    return step._replace(
        observation=step.observation._replace(to_play=torch.tensor([mover])),
        next_observation=step.next_observation._replace(to_play=torch.tensor([next_mover])),
        reward=torch.tensor([[reward, -reward]]).float(),
        terminated=step.terminated[:, None].expand(1, 2),
    )


def targets(steps, later_value, **settings):
    config = MuZeroConfig(unroll=3, **settings)
    padding = config.unroll + config.n_step - len(steps)
    sample = make_sample(*steps, *steps[-1:] * padding)
    sample.valid[len(steps) :] = False
    found = reward_and_value_targets(config, sample, torch.full((4, 1), later_value))
    return [values.flatten().tolist() for values in found]


def test_the_support_transform():
    weights = two_hot(torch.tensor([0.5, 2, 9]), torch.arange(-4.0, 5, 2))
    assert weights.tolist() == [[0, 0, 0.75, 0.25, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]


def test_a_win_in_three_plies():
    game = [ply(0, 1), ply(1, 0), ply(0, 1, reward=1, terminated=True)]
    assert targets(game, 99.0, discount=1, n_step=3) == [[0, 0, 1, 0], [1, -1, 1, 0]]


def test_a_bootstrap_is_turned_to_face_each_mover():
    game = [ply(0, 1), ply(1, 0), ply(0, 0), ply(0, 1)]
    assert targets(game, 8.0, discount=0.5, n_step=1)[1] == [-4, -4, 4, -4]


def test_search_wins_blocks_and_plays_legally_in_a_batch_of_games():
    can_win = [1, 1, 0, -1, -1, 0, 0, 0, 0]
    must_block = [1, 0, 0, -1, -1, 0, 0, 0, 1]
    boards = torch.tensor([can_win, must_block]).float()
    visits, values = search(Rules(), Observation({"board": boards}), simulations=200)
    assert visits.argmax(-1).tolist() == [2, 5]
    assert visits.sum(-1).tolist() == pytest.approx([1, 1])
    assert not visits[boards != 0].any()
    assert values[0, 2] == 1


def test_the_model_is_unrolled_from_the_first_observation_alone():
    def gradient(change):
        with assembled("muzero", "cartpole", preset="check", horizon=3, warm_up=99) as parts:
            parts.make_loop().cycle()
            sample = parts.agent.buffer.windows(torch.arange(8))
            change(sample.steps)
            parts.agent.learner.update(OneSample(sample))
            return parts.agent.learner.optimiser.mean

    plain = gradient(lambda steps: None)
    assert torch.equal(gradient(lambda s: tree.tensors(s.observation)[0][1:].zero_()), plain)
    assert not torch.equal(gradient(lambda s: s.action[1].copy_(1 - s.action[1])), plain)
    assert not torch.equal(gradient(lambda s: s.extras["visits"][2].fill_(0.5)), plain)


def test_priorities_are_the_errors_of_the_root_values():
    with assembled("muzero", "cartpole", preset="check", discount=0) as parts:
        parts.make_loop().cycle()
        buffer = OneSample(parts.agent.buffer.windows(torch.tensor([0])))
        value = parts.agent.learner.update(buffer)["value"]
    assert buffer.priority.item() == pytest.approx(abs(1 - value.item()))
