"""Check a request and resolve it into a full config, before anything is trained or written."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from dicore import registry
from dicore.adapters.source import EnvSource, Factory
from dicore.config import Layer, RunConfig, nest, resolve
from dicore.errors import UsageError
from dicore.run.recipe import Recipe
from dicore.spec import HARMLESS_TRAITS, TRAITS


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    recipe: Recipe
    source: EnvSource
    encoder: nn.Module | None = None


def make_plan(
    request: Mapping[str, Any], factory: Factory | None = None, encoder: nn.Module | None = None
) -> Plan:
    """`request` holds the user's settings, which beat the preset, which beats the defaults."""
    for key in ("algorithm", "env"):
        if not request.get(key) and not (key == "env" and factory):
            raise UsageError(f"The setting '{key}' is missing.")
    recipe = Recipe(str(request["algorithm"]))
    env_args = resolve(RunConfig, {"env_args": request.get("env_args", {})}).env_args
    env = factory or str(request["env"])

    preset = recipe.preset(request.get("preset", ""), env)
    source = EnvSource(env, preset.get("env_args", {}) | env_args)
    _check_traits(recipe, source)
    fixed = {} if source.own_copies is None else {"copies": source.own_copies}
    layers = (recipe.defaults(source.spec), preset, fixed, request, _located(request, source))
    config = resolve(recipe.config, *layers)
    _check_settings_apply(config, recipe, source)
    return Plan(config, recipe, source, encoder)


def plan_from_python(
    algorithm: str, env: str | Factory, encoder: nn.Module | None, settings: Mapping[str, Any]
) -> Plan:
    name, factory = (env, None) if isinstance(env, str) else ("", env)
    return make_plan(nest(settings) | {"algorithm": algorithm, "env": name}, factory, encoder)


def _located(request: Mapping[str, Any], source: EnvSource) -> Layer:
    """Paths made absolute, so that the saved config works from any folder."""
    data = request.get("data")
    if data in (None, "none"):
        return {"env": source.name}
    path = Path(str(data)).expanduser()
    return {"env": source.name, "data": str(path.resolve() if path.exists() else data)}


def _check_traits(recipe: Recipe, source: EnvSource) -> None:
    traits = source.spec.traits
    if refused := traits - recipe.accepts - HARMLESS_TRAITS:
        problem = f"cannot take {_in_words(refused)}, which {source.name} has"
    elif lacking := recipe.needs - traits:
        problem = f"needs {_in_words(lacking)}, which {source.name} does not have"
    else:
        return
    able = registry.algorithms_accepting(traits)
    advice = f"These can train there: {', '.join(able)}." if able else "No known algorithm can."
    raise UsageError(f"{recipe.name} {problem}. {advice}")


def _in_words(traits: frozenset[str]) -> str:
    return " or ".join(TRAITS[trait] for trait in sorted(traits))


def _check_settings_apply(config: RunConfig, recipe: Recipe, source: EnvSource) -> None:
    if config.copies != (source.own_copies or config.copies):
        raise UsageError(f"'copies' cannot change: {source.name} has {source.own_copies}.")
    if config.workers and (source.simulator or source.own_copies):
        raise UsageError(f"'workers' has no effect on {source.name}, which steps as one batch.")
    if recipe.reads_data and not config.data:
        raise UsageError(f"{recipe.name} needs data=FOLDER_OR_MINARI_ID. `di collect` makes one.")
    if config.data and not recipe.reads_data:
        raise UsageError(f"'data' has no effect on {recipe.name}, which reads no dataset.")
