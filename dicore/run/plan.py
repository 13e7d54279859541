"""Check a request and resolve it into a full config, before anything is trained or written."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from dicore import registry
from dicore.adapters.source import EnvSource, Factory
from dicore.config import Layer, RunConfig, nest, read_file, resolve
from dicore.errors import UsageError, suggest
from dicore.plugin import Algorithm
from dicore.spec import TRAITS


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    algorithm: Algorithm[Any]
    source: EnvSource
    encoder: nn.Module | None = None


def make_plan(
    request: Mapping[str, Any], factory: Factory | None = None, encoder: nn.Module | None = None
) -> Plan:
    """`request` holds the user's settings, which beat the preset, which beats the defaults."""
    for key in ("algorithm", "env"):
        if not request.get(key) and not (key == "env" and factory):
            raise UsageError(f"The setting '{key}' is missing.")
    name = str(request["algorithm"])
    algorithm = load_algorithm(name)
    env_args = resolve(RunConfig, {"env_args": request.get("env_args", {})}).env_args
    env = factory or str(request["env"])

    preset = _choose_preset(algorithm, env, request.get("preset", ""))
    source = EnvSource(env, preset.get("env_args", {}) | env_args)
    _check_traits(name, algorithm, source)
    defaults = algorithm.defaults(source.spec) if algorithm.defaults else {}
    fixed = {} if source.own_copies is None else {"copies": source.own_copies}
    config = resolve(algorithm.config, defaults, preset, fixed, request, {"env": source.name})
    if config.copies != (source.own_copies or config.copies):
        raise UsageError(f"'copies' cannot change: {source.name} has {source.own_copies}.")
    if config.workers and (source.simulator or source.own_copies):
        raise UsageError(f"'workers' has no effect on {source.name}, which steps as one batch.")
    return Plan(config, algorithm, source, encoder)


def plan_from_python(
    algorithm: str, env: str | Factory, encoder: nn.Module | None, settings: Mapping[str, Any]
) -> Plan:
    name, factory = (env, None) if isinstance(env, str) else ("", env)
    return make_plan(nest(settings) | {"algorithm": algorithm, "env": name}, factory, encoder)


def load_algorithm(name: str) -> Algorithm[Any]:
    return registry.load("algorithm", name, Algorithm)


def read_presets(algorithm: Algorithm[Any]) -> dict[str, Layer]:
    """A table for each preset. Its key `envs` names the environments that take it by default."""
    return read_file(algorithm.presets) if algorithm.presets else {}


def _choose_preset(algorithm: Algorithm[Any], env: str | Factory, wanted: object) -> Layer:
    if wanted in (None, "none"):
        return {}
    presets = read_presets(algorithm)
    for name, preset in presets.items():
        default_for = preset.pop("envs", [])
        if wanted == name or (not wanted and env in default_for):
            return preset | {"preset": name}
    if wanted:
        raise UsageError(f"Unknown preset '{wanted}'. {suggest(str(wanted), ['none', *presets])}")
    return {}


def _check_traits(name: str, algorithm: Algorithm[Any], source: EnvSource) -> None:
    traits = source.spec.traits
    if traits <= algorithm.accepts:
        return
    refused = " or ".join(TRAITS[trait] for trait in sorted(traits - algorithm.accepts))
    able = registry.algorithms_accepting(traits)
    advice = f"These can: {', '.join(able)}." if able else "No known algorithm can."
    raise UsageError(f"{name} cannot take {refused}, which {source.name} has. {advice}")
