"""Time Stable-Baselines3 on a workload file, and print its steps per second.

This runs in the peer's own environment, where di is not installed.
"""

import sys
import tomllib
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

ENV_IDS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}


def make_model(workload: dict[str, Any]) -> Any:
    shared = {
        "policy": "MlpPolicy",
        "env": make_vec_env(ENV_IDS[workload["env"]], workload["copies"]),
        "batch_size": workload["batch_size"],
        "policy_kwargs": {"net_arch": workload["network"]["hidden"]},
        "seed": 0,
        "device": "cpu",
    }
    if workload["algorithm"] == "ppo":
        return PPO(n_steps=workload["horizon"], n_epochs=workload["epochs"], **shared)
    shared |= {"learning_starts": workload["warm_up"], "train_freq": 1, "gradient_steps": 1}
    if workload["algorithm"] == "sac":
        return SAC(**shared)
    interval = workload["target"]["period"] * workload["copies"]
    return DQN(
        buffer_size=workload["replay"]["capacity"], target_update_interval=interval, **shared
    )


def main() -> None:
    workload = tomllib.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    torch.set_num_threads(workload["threads"])
    make_model(workload).learn(workload["steps"] // 10)  # pays for whatever is set up lazily
    model = make_model(workload)
    start = perf_counter()
    model.learn(workload["steps"])
    print(model.num_timesteps / (perf_counter() - start))


if __name__ == "__main__":
    main()
