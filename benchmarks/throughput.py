"""Steps per second on equal work, for di and Stable-Baselines3 in turn. Use a quiet machine."""

import json
import subprocess
import sys
import tempfile
import venv
from importlib.metadata import version
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
PEER = "stable-baselines3==2.9.2"
ROUNDS = 3


def install_peer() -> Path:
    """In an environment of its own, with the same torch as ours."""
    home = HERE / ".peers" / "sb3"
    python = home / "bin" / "python"
    if not python.exists():
        venv.create(home, with_pip=True)
    torch = f"torch=={version('torch').partition('+')[0]}"
    subprocess.run([python, "-m", "pip", "install", "--quiet", torch, PEER], check=True)
    return python


def time_di(workload: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "di_cli", "run", str(workload), "--json", "--out", out]
        result = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return float(result["steps"] / result["train_seconds"])


def time_peer(python: Path, workload: Path) -> float:
    return float(subprocess.check_output([python, HERE / "peers" / "sb3.py", workload]))


def main() -> None:
    python = install_peer()
    print("| workload | di | Stable-Baselines3 | ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or ["dqn", "ppo", "sac"]:
        workload = HERE / "workloads" / f"{name}.toml"
        rounds = [(time_di(workload), time_peer(python, workload)) for _ in range(ROUNDS)]
        ours, theirs = (median(speeds) for speeds in zip(*rounds, strict=True))
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
