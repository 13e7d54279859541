"""A script that compiles FOLDER/job.py into FOLDER/step.pt2. Its text is part of the cache's key."""

import os
import runpy
import sys
from pathlib import Path

import torch
import torch._inductor

OPTIONS = {
    "fallback_random": True,  # the same random numbers as in eager mode
    "cpp.vec_isa_ok": True,  # trust the CPU's flags: probing them takes seconds
    "aot_inductor.precompile_headers": False,  # costs more than it saves in a single build
    "cpp.use_decompose_tanh": True,
    "compile_threads": 1,
}


def compile_job(folder: Path) -> None:
    job = runpy.run_path(str(folder / "job.py"))
    torch.set_num_threads(job["THREADS"])
    module = type("Step", (torch.nn.Module,), {"forward": job["forward"]})()
    inputs = tuple(
        torch.empty_strided(shape, stride, dtype=dtype) for shape, stride, dtype in job["INPUTS"]
    )
    with torch.no_grad():
        program = torch.export.export(module, inputs)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(folder / "step.pt2"), inductor_configs=dict(OPTIONS)
        )


if __name__ == "__main__":
    compile_job(Path(sys.argv[1]))
    os._exit(0)  # tearing the compiler down takes half a second
