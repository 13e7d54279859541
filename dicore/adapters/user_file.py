"""Environments named as `path/to/file.py:NAME`."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from dicore.errors import UsageError, suggest


def make_from_file(path: Path, name: str, /, **arguments: Any) -> object:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    module = _import(path)
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value)]
        raise UsageError(f"{path} has no '{name}'. {suggest(name, public)}")
    return getattr(module, name)(**arguments)


@cache
def _import(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"_di_user_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.parent))  # so that the file can import its neighbours
    spec.loader.exec_module(module)
    return module
