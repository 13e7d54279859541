"""The checks that every algorithm passes, chosen from what it says that it accepts.

They use its preset "check", if it has one: settings that learn a two-state task in seconds.
"""

import math
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import dicore
from dicore.adapters.source import Factory
from dicore.config import resolve, to_toml
from dicore.engine.trace import trace_all
from dicore.hooks import Result, hook
from dicore.run.plan import load_algorithm, plan_from_python, read_presets
from dicore.testing.harness import assembled, disagreement, state_of
from dicore.testing.probes import Probe, Task

ACTION_TRAITS = ("discrete", "branches", "continuous", "hybrid")
SHORT_RUN = 200


class MetricLog:
    def __init__(self) -> None:
        self.rows: list[Mapping[str, float]] = []

    @hook
    def on_metrics(self, metrics: Mapping[str, float]) -> None:
        self.rows.append(metrics)


@dataclass(frozen=True)
class Subject:
    """An algorithm, with one mix of the traits that it accepts."""

    name: str
    traits: frozenset[str]
    settings: Mapping[str, Any]

    def env(self, task: Task) -> Factory:
        return partial(Probe, task, self.traits)

    def train(self, task: Task, **settings: Any) -> Result:
        with tempfile.TemporaryDirectory() as out:
            settings = {"out": out, "engine": "eager", **self.settings, **settings}
            return dicore.train(self.name, self.env(task), **settings)

    def learned_value(self, task: Task) -> float:
        log = MetricLog()
        self.train(task, discount=0.9, hooks=[log])
        assert "value" in log.rows[-1], "report the mean value, in raw units, as the metric 'value'"
        return log.rows[-1]["value"]


def config_round_trip(subject: Subject) -> None:
    """The resolved config, written as TOML and read back, is the same config."""
    config = plan_from_python(subject.name, subject.env("cue"), None, subject.settings).config
    assert resolve(type(config), tomllib.loads(to_toml(config))) == config


def same_seed(subject: Subject) -> None:
    """The seed alone decides the weights: evaluation does not touch them."""
    train = partial(subject.train, "cue", steps=SHORT_RUN)
    plain = train(seed=0, eval={"every": 0}).weights_sha256
    assert train(seed=0, eval={"every": 0}).weights_sha256 == plain, "a rerun differs"
    assert train(seed=0, eval={"every": 20}).weights_sha256 == plain, "evaluation changes training"
    assert train(seed=1, eval={"every": 0}).weights_sha256 != plain, "the seed has no effect"


def save_and_load(subject: Subject) -> None:
    """A loaded policy plays exactly as the trained one did."""
    with tempfile.TemporaryDirectory() as out:
        result = subject.train("cue", steps=SHORT_RUN, out=out)
        assert dicore.evaluate(out, subject.env("cue")).return_mean == result.return_mean


def traced_matches_eager(subject: Subject) -> None:
    """Steps that are declared capturable pass the guard, and their graphs do what they do."""
    gap = disagreement(subject.name, subject.env("delayed"), "traced", 10, **subject.settings)
    assert gap < 1e-5, f"the state differs by {gap}"


def state_is_reachable(subject: Subject) -> None:
    """Every tensor that a captured phase changes is in a `state_dict`, where checkpoints look."""
    with assembled(subject.name, subject.env("cue"), **subject.settings) as parts:
        traces = trace_all(parts.functions()[0])
        saved = {value.untyped_storage().data_ptr() for value in state_of(parts).values()}
        for phase in (phase for phase in parts.phases if phase.capture):
            for tensor in traces[phase.name].written:
                is_saved = tensor.untyped_storage().data_ptr() in saved
                assert is_saved, f"'{phase.name}' changes an unsaved {tuple(tensor.shape)} tensor"


def cost_ignores_capacity(subject: Subject) -> None:
    """A step computes about as many numbers with a buffer a hundred times as large."""

    def work(capacity: int) -> int:
        settings = {**subject.settings, "replay.capacity": capacity}
        with assembled(subject.name, subject.env("cue"), **settings) as parts:
            return sum(trace.work for trace in trace_all(parts.functions()[0]).values())

    small, large = work(2000), work(200_000)
    assert large < 2 * small, f"the work grows from {small} numbers to {large}"


def bootstraps_at_time_limits(subject: Subject) -> None:
    """A reward of 1 at every step, cut off by a time limit, is worth 10 at a discount of 0.9."""
    value = subject.learned_value("endless")
    assert math.isclose(value, 10, abs_tol=0.5), f"it learned {value}"


def stops_at_termination(subject: Subject) -> None:
    """A reward of 1 that ends the episode is worth 1."""
    value = subject.learned_value("single")
    assert math.isclose(value, 1, abs_tol=0.1), f"it learned {value}"


def learns(task: Task, subject: Subject) -> None:
    """It learns to act as the observation says, with only legal actions along the way."""
    score = subject.train(task).return_mean
    assert score >= 0.9, f"it scored {score}, of a possible 1"


def runs(subject: Subject) -> None:
    """It trains on spaces that it says it accepts."""
    assert subject.train("cue", steps=SHORT_RUN).updates > 0


def checks_for(name: str, **settings: Any) -> dict[str, Callable[[], None]]:
    """Each check raises if it fails. `settings` selects a variant of the algorithm."""
    algorithm = load_algorithm(name)
    if "check" in read_presets(algorithm):
        settings = {"preset": "check"} | settings
    accepts, fields = algorithm.accepts, algorithm.config.model_fields
    forms = [trait for trait in ACTION_TRAITS if trait in accepts]
    checks: dict[str, Callable[[], None]] = {}

    def add(label: str, check: Callable[[Subject], None], *traits: str) -> None:
        checks[label] = partial(check, Subject(name, frozenset(traits), settings))

    general = [config_round_trip, same_seed, save_and_load, state_is_reachable]
    if "replay" in fields:
        general.append(cost_ignores_capacity)
    if "discount" in fields:
        general += [bootstraps_at_time_limits, stops_at_termination]
        add("learns_from_delayed_reward", partial(learns, "delayed"), forms[0])
    for check in general:
        add(check.__name__, check, forms[0])
    for form in forms:
        masks = ["masks"] if "masks" in accepts and form != "continuous" else []
        add(f"learns[{'+'.join([form, *masks])}]", partial(learns, "cue"), form, *masks)
        add(f"traced_matches_eager[{form}]", traced_matches_eager, form, *masks)
    if "images" in accepts:
        add("traced_matches_eager[images]", traced_matches_eager, forms[0], "images")
    if "unbounded" in accepts:
        add("runs[unbounded]", runs, "continuous", "unbounded")
    return checks
