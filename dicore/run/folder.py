"""The run folder: config.toml, run.json, metrics.jsonl and policy.safetensors."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from dicore.config import Layer, RunConfig, read_file, to_toml
from dicore.errors import UsageError

FORMAT = 1


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.toml"
        self.record_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.weights_file = self.path / "policy.safetensors"

    @staticmethod
    def create(out: str | os.PathLike[str] | None, config: RunConfig) -> "RunFolder":
        try:
            folder = RunFolder(_make_new_folder(config) if out is None else out)
            folder.check_free()
            folder.path.mkdir(parents=True, exist_ok=True)
            # Mode "x", so that of two runs racing for a folder only one gets it.
            with folder.config_file.open("x", encoding="utf-8") as file:
                file.write(to_toml(config))
        except OSError as error:
            raise UsageError(f"Cannot create the run folder: {error}") from error
        return folder

    def check_free(self) -> None:
        for file in (self.record_file, self.weights_file, self.metrics_file, self.config_file):
            if file.exists():
                raise UsageError(
                    f"{self.path} already holds a run's {file.name}, which is never overwritten. "
                    "Choose another --out."
                )

    def discard_if_unused(self) -> None:
        """A run that never got to train should not stand in the way of the next attempt."""
        if not self.record_file.exists():
            self.config_file.unlink(missing_ok=True)
            with suppress(OSError):  # the folder stays if the user keeps other things in it
                self.path.rmdir()

    def write_record(self, record: Mapping[str, Any]) -> None:
        text = json.dumps({"format": FORMAT, **record}, indent=2, default=str)
        _replace(self.record_file, f"{text}\n".encode())

    def log(self, row: Mapping[str, float]) -> None:
        with self.metrics_file.open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)

    def write_weights(self, weights: Mapping[str, Tensor]) -> None:
        # Copies, since safetensors refuses tensors that share memory.
        copies = {name: value.to("cpu", copy=True).contiguous() for name, value in weights.items()}
        _replace(self.weights_file, safetensors.torch.save(copies))

    def read(self) -> tuple[Layer, dict[str, Any], dict[str, Tensor]]:
        """The config, the record and the weights."""
        if not self.record_file.is_file():
            raise UsageError(f"{self.path} is not a run folder: it has no {self.record_file.name}.")
        if not self.weights_file.is_file():
            raise UsageError(f"The run in {self.path} has not saved any weights yet.")
        try:
            record = json.loads(self.record_file.read_bytes())
            weights = safetensors.torch.load(self.weights_file.read_bytes())
        except (OSError, ValueError, SafetensorError) as error:
            raise UsageError(f"The run in {self.path} is damaged: {error}") from error
        if record.get("format") != FORMAT:
            raise UsageError(
                f"The run in {self.path} has format {record.get('format')}, and this version "
                f"of di reads format {FORMAT}. Upgrade dicore."
            )
        return read_file(self.config_file), record, weights


def fingerprint(weights: Mapping[str, Tensor]) -> str:
    """SHA-256 of the tensors' bytes, in name order."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].flatten().view(torch.uint8).numpy(force=True).tobytes())
    return digest.hexdigest()


def _make_new_folder(config: RunConfig) -> Path:
    stem = re.sub(r"[^\w+]+", "-", f"{config.algorithm}-{Path(config.env).name}")
    for number in itertools.count(1):
        path = Path("runs", f"{stem}-{number}")
        path.parent.mkdir(exist_ok=True)
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path


def _replace(path: Path, content: bytes) -> None:
    """Whatever goes wrong, the file holds either its old content or the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
