"""`di install`. Our names are never looked up on PyPI, where a stranger could own them."""

import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distribution, distributions
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from dicore import registry
from dicore.errors import RunError, UsageError, suggest
from dicore.registry import Listing


def install(names: list[str], everything: bool, source: str | None) -> None:
    known = {row.name: row for row in registry.catalogue()}
    if bool(names) == everything:
        raise UsageError("Give either names from `di list`, or --all.")
    for name in names:
        if name not in known:
            raise UsageError(f"'{name}' is not in the catalogue. {suggest(name, known)}")
    wanted = _with_siblings([known[name] for name in names or known])
    source = source or _source_of_core()
    command = [*_installer(), *(_requirement(row, source) for row in wanted)]
    print(shlex.join(command), flush=True)
    if subprocess.run(command, check=False).returncode:
        raise RunError("The installation failed; the reason is above.")
    print(f"Installed: {', '.join(row.distribution for row in wanted)}")


def _with_siblings(rows: list[Listing]) -> list[Listing]:
    by_distribution = {row.distribution: row for row in registry.catalogue()}
    wanted: dict[str, Listing] = {}
    while rows:
        row = rows.pop(0)
        if row.distribution not in wanted:
            wanted[row.distribution] = row
            rows.extend(by_distribution[name] for name in row.requires)
    return list(wanted.values())


def _source_of_core() -> str:
    """Where dicore came from, as its installer recorded it (PEP 610)."""
    recorded = distribution(registry.CORE).read_text("direct_url.json")
    origin = json.loads(recorded or "{}")
    if "vcs_info" in origin:
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    url = urlparse(origin.get("url", ""))
    if url.scheme != "file":
        raise UsageError(
            "Say where the plugins are: --from a checkout, git+URL or folder of wheels."
        )
    path = Path(url2pathname(url.path))
    return str(path if "dir_info" in origin else path.parent)


def _requirement(row: Listing, source: str) -> str:
    if source.startswith("git+"):
        return f"{row.distribution} @ {source}#subdirectory={row.path}"
    folder = Path(source).expanduser().resolve()
    if (folder / row.path / "pyproject.toml").is_file():
        return str(folder / row.path)
    wheels = list(folder.glob(f"{row.distribution.replace('-', '_')}-*.whl"))
    if not wheels:
        raise UsageError(
            f"{folder} has neither {row.path} nor a wheel of {row.distribution}. "
            "Give --from a checkout, git+URL or folder of wheels."
        )
    return str(max(wheels, key=lambda wheel: wheel.stat().st_mtime))


def _installer() -> list[str]:
    has_pip = any(distributions(name="pip"))  # environments that uv made have none
    if not has_pip and (uv := shutil.which("uv")):
        return [uv, "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]
