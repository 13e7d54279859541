import copy
import math

import pytest
import torch
from torch import distributions, nn, tensor

from dicore.kit.actions import ActionDistribution, epsilon_greedy, masked
from dicore.kit.networks import Tanh
from dicore.kit.optim import Adam, Target, TargetConfig
from dicore.kit.schedules import EpsilonConfig
from dicore.plugin import Progress
from dicore.spec import ActionSpec


def categorical(logits, mask):
    return ActionDistribution(ActionSpec((logits.shape[-1],)), logits, None, mask)


@pytest.mark.parametrize(
    ("logits", "legal"), [([0, -1e9, -1e9], [1, 2]), ([0.0] * 1400, [3, 1399])], ids=["low", "few"]
)
def test_a_mask_holds_numerically(logits, legal):
    logits = tensor(logits, requires_grad=True)
    mask = torch.zeros(len(logits), dtype=torch.bool).index_fill(0, tensor(legal), True)
    distribution = categorical(logits.expand(500, -1), mask)
    actions = distribution.sample()
    assert actions.unique().tolist() == legal
    assert distribution.mode().unique().tolist() == legal[:1]
    assert distribution.entropy()[0].item() == pytest.approx(math.log(2))
    (distribution.entropy() + distribution.log_prob(actions)).mean().backward()
    assert logits.grad.isfinite().all()
    values = masked(logits.expand(500, -1), mask)
    assert epsilon_greedy(values, tensor(1.0)).unique().tolist() == legal


def test_samples_follow_the_probabilities():
    logits = tensor([0.1, 0.2, 0.7]).log().expand(20_000, 3)
    shares = categorical(logits, None).sample().flatten().bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


def test_a_hybrid_distribution_matches_torch():
    outputs, log_std = torch.randn(8, 7), torch.randn(2)
    ours = ActionDistribution(ActionSpec((2, 3), 2), outputs, log_std, None)
    first, second = (
        distributions.Categorical(logits=part) for part in outputs[:, :5].split([2, 3], 1)
    )
    normal = distributions.Normal(outputs[:, 5:], log_std.exp())
    action = ours.sample()
    log_probs = [
        first.log_prob(action[:, 0]),
        second.log_prob(action[:, 1]),
        normal.log_prob(action[:, 2:]),
    ]
    entropies = [first.entropy(), second.entropy(), normal.entropy()]
    torch.testing.assert_close(ours.log_prob(action), torch.column_stack(log_probs))
    torch.testing.assert_close(ours.entropy(), torch.column_stack(entropies))


def test_epsilon_is_the_chance_of_a_uniform_action():
    shares = epsilon_greedy(tensor([0.0, 5, 1]).expand(20_000, 3), tensor(0.3)).bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.1, 0.8, 0.1], abs=0.01)


@pytest.mark.parametrize(
    ("settings", "epsilon"),
    [
        ({"steps": 1000}, 0.6),
        ({"steps": 100}, 0),
        ({}, 0.8),
        ({"steps": 400, "shape": "exponential"}, 0.367879),
    ],
)
def test_epsilon_at_step_400_of_10_000(settings, epsilon):
    progress = Progress(10_000)
    progress.steps.fill_(400)
    assert float(EpsilonConfig(end=0, **settings).at(progress)) == pytest.approx(epsilon, abs=1e-6)


@pytest.mark.parametrize("max_grad_norm", [None, 0.1])
def test_adam_matches_torch(max_grad_norm):
    ours, inputs = nn.Linear(3, 2), torch.randn(30, 8, 3)
    theirs = copy.deepcopy(ours)
    our_adam = Adam(ours.parameters(), 0.01, max_grad_norm)
    their_adam = torch.optim.Adam(theirs.parameters(), 0.01)
    for batch in inputs:
        our_adam.minimise(ours(batch).square().mean())
        their_adam.zero_grad()
        theirs(batch).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_grad_norm or math.inf)
        their_adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-6, rtol=0)


def test_annealing_scales_the_step():
    weight, progress = nn.Parameter(tensor(0.0)), Progress(100)
    progress.steps.fill_(75)
    Adam([weight], 1.0, annealing=progress).minimise(weight * 3)
    assert weight.item() == pytest.approx(-0.25)


@pytest.mark.parametrize(
    ("period", "rate", "weights"), [(1, 0.5, [3, 4, 4.5]), (2, 1, [1, 5, 5])], ids=["soft", "hard"]
)
def test_a_target_follows_weights_and_batch_statistics(period, rate, weights):
    source = nn.BatchNorm1d(1)
    target = Target(source, TargetConfig(period=period, rate=rate)).train()
    source.weight.data.fill_(5)
    source.running_mean.fill_(3)
    seen = []
    for _ in weights:
        target.follow()
        seen.append(target.network.weight.item())
    assert seen == weights
    assert target.network.running_mean.item() == 3
    assert not target.network.training


def test_the_quick_tanh_is_tanh():
    values = torch.linspace(-100, 100, 200_001)
    torch.testing.assert_close(Tanh()(values), values.tanh(), atol=2e-7, rtol=0)
