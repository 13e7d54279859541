"""MuZero (Schrittwieser et al., 2020), for one player or two in a zero-sum game."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from dicore import tree
from dicore.errors import UsageError
from dicore.kit import returns
from dicore.kit.optim import Target
from dicore.plugin import Agent, Algorithm, Context
from dicore.protocols import Buffer, Decision, Metrics, Observation, Phase, Sample
from dicore.spec import EnvSpec

from .config import MuZeroConfig
from .model import LearnedModel
from .search import search


class MuZeroPolicy(nn.Module):
    memory_size = 0

    def __init__(self, config: MuZeroConfig, model: LearnedModel) -> None:
        super().__init__()
        self.config, self.model = config, model

    def act(self, observation: Observation, memory: Tensor | None, explore: bool) -> Decision:
        config = self.config
        noise = (config.noise_share if explore else 0, config.noise_concentration)
        visits, values = search(self.model, observation, config.simulations, *noise)
        if not explore:
            most_visited = visits == visits.amax(-1, keepdim=True)
            return Decision(torch.where(most_visited, values, -torch.inf).argmax(-1, keepdim=True))
        chances = (visits.log() / config.temperature).softmax(-1)
        return Decision(torch.multinomial(chances, 1), extras={"visits": visits})


def side(observation: Observation) -> Tensor | int:
    """1 where the first player is to move, and -1 where the second is."""
    return 1 if observation.to_play is None else 1 - 2 * observation.to_play


def reward_and_value_targets(
    config: MuZeroConfig, sample: Sample, later_value: Tensor
) -> tuple[Tensor, Tensor]:
    """For the player to move at each of the first `unroll + 1` steps. Both are 0 after the end.

    `later_value` is that of `next_observation[n_step - 1:]`, for the player to move there.
    """
    steps, near = sample.steps, slice(config.unroll + 1)
    later = tree.select(steps.next_observation, slice(config.n_step - 1, None))
    # Summed for the first player, then turned to face each mover.
    reward, terminated = steps.reward, steps.terminated
    if later.to_play is not None:
        reward, terminated = reward[..., 0], terminated[..., 0]
    rewards, bootstrap = returns.n_step(
        reward, terminated, sample.valid, config.discount, config.n_step
    )
    value = rewards + bootstrap * later_value * side(later)
    mover = side(tree.select(steps.observation, near))
    return mover * (reward * sample.valid)[near], mover * value


class MuZeroLearner(nn.Module):
    def __init__(self, config: MuZeroConfig, model: LearnedModel, context: Context) -> None:
        super().__init__()
        self.config, self.model = config, model
        self.target = Target(model, config.target)
        self.optimiser = config.optimiser(model.parameters(), context.progress)

    def phases(self) -> list[Phase]:
        return [self.config.update_phase(self.update)]

    def update(self, buffer: Buffer) -> Metrics:
        config, model, sample = self.config, self.model, buffer.sample()
        with torch.no_grad():
            later = tree.select(sample.steps.next_observation, slice(config.n_step - 1, None))
            later_value = self.target.network.root(later).value
            reward, value = reward_and_value_targets(config, sample, later_value)
        steps, valid = tree.select((sample.steps, sample.valid), slice(config.unroll + 1))
        # After a termination the model learns an absorbing state, whatever is played.
        # After a truncation, or the newest step, nothing is known.
        is_known = valid | steps.terminated.reshape(*valid.shape, -1)[..., 0]
        any_action = torch.randint(len(model.one_hots), valid.shape, device=valid.device)
        actions = torch.where(valid, steps.action[..., 0], any_action)

        states, reward_logits, moves_again = self._unroll(
            tree.select(steps.observation, 0), actions
        )
        policy_logits, value_logits = model.predict(states)
        policy_loss = -(steps.extras["visits"] * policy_logits.log_softmax(-1)).sum(-1) * valid
        value_loss = model.cross_entropy(value_logits, value) * is_known
        model_loss = model.cross_entropy(reward_logits, reward[:-1]) * is_known[:-1]
        if model.is_game:
            again = side(steps.observation) * side(steps.next_observation) * torch.ones_like(value)
            model_loss = model_loss + functional.softplus(-again[:-1] * moves_again) * valid[:-1]
        node_loss = policy_loss + config.value_weight * value_loss
        loss = (sample.weight * (node_loss[0] + (node_loss[1:] + model_loss).mean(0))).mean()

        self.optimiser.minimise(loss)
        self.target.follow()
        root_value = model.to_number(value_logits[0].detach())
        buffer.revise(sample.key, (root_value - value[0]).abs())
        return {"loss": loss, "policy_loss": policy_loss[0].mean(), "value": root_value.mean()}

    def _unroll(self, start: Observation, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Only the first state comes from an observation; the model imagines the rest."""
        states, rewards, turns = [self.model.represent(start)], [], []
        for action in actions[:-1]:
            half_gradient = (states[-1] + states[-1].detach()) / 2
            state, reward, moves_again = self.model.advance(half_gradient, action)
            states.append(state)
            rewards.append(reward)
            turns.append(moves_again)
        return torch.stack(states), torch.stack(rewards), torch.stack(turns)


def build(config: MuZeroConfig, spec: EnvSpec, context: Context) -> Agent:
    if spec.players > 2:
        raise UsageError(f"muzero plays games of two players, and this one has {spec.players}.")
    model = LearnedModel(config, spec, context)
    buffer = config.replay.build(config.batch_size, context.progress, config.unroll + config.n_step)
    return Agent(MuZeroPolicy(config, model), buffer, MuZeroLearner(config, model, context))


ALGORITHM = Algorithm(
    MuZeroConfig,
    build,
    accepts=frozenset({"discrete", "masks", "images", "turns"}),
    presets=Path(__file__).with_name("presets.toml"),
)
