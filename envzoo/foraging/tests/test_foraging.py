import pytest

from di_env_foraging import ENVIRONMENT

WAIT, LOAD = 0, 5


@pytest.fixture
def env():
    env = ENVIRONMENT.tasks["8x8-2p-2f-2s-coop"]()
    env.reset(seed=0)
    return env


def test_the_time_limit_truncates(env):
    for _ in range(50):
        _, _, terminated, truncated, _ = env.step({0: WAIT, 1: WAIT})
    assert (terminated, truncated, env.agents) == ({0: False, 1: False}, {0: True, 1: True}, [])


def test_gathering_everything_pays_each_agent_one(env):
    game, total = env.env.unwrapped, 0
    for row, column in zip(*game.field.nonzero(), strict=True):
        game.players[0].position, game.players[1].position = (row - 1, column), (row + 1, column)
        game._gen_valid_moves()
        _, rewards, terminated, _, _ = env.step({0: LOAD, 1: LOAD})
        total += rewards[0]
    assert (total, terminated) == (pytest.approx(1), {0: True, 1: True})
