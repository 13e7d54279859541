"""A script that compiles FOLDER/job.py into FOLDER/step.pt2. Its text is in the cache's key."""

import gc

if __name__ == "__main__":
    gc.disable()  # before the imports: collecting only slows so short a life

import os
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor import cpu_vec_isa
from torch.overrides import TorchFunctionMode

OPTIONS = {
    "fallback_random": True,  # the same random numbers as in eager mode
    "cpp.vec_isa_ok": True,  # trust the CPU's flags: probing them takes seconds
    "aot_inductor.precompile_headers": False,  # costs more than it saves in a single build
    "aot_inductor.compile_wrapper_opt_level": "Og",  # the wrapper only calls kernels
    "cpp.use_decompose_tanh": True,
    "compile_threads": 1,
}
THIN = 4
SMALL = 2**18  # multiplications


class FusableProducts(TorchFunctionMode):
    """Leave to BLAS only what it is good at, so that the rest fuses with its neighbours."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.aten.mm.default:
            return _product(*args)
        if func is torch.ops.aten.addmm.default and not kwargs:
            return args[0] + _product(*args[1:])
        return func(*args, **(kwargs or {}))


def _product(left: Tensor, right: Tensor) -> Tensor:
    rows, columns = left.shape[0], right.shape[1]
    is_thin = min(rows, columns) <= THIN < left.shape[1]  # such as a value head's
    if not is_thin or left.numel() * columns > SMALL:
        return left @ right
    # Each form keeps a long, contiguous axis innermost, where it is vectorised.
    if len(left) <= THIN:
        return (left[:, :, None] * right).sum(1)
    if left.stride(1) == 1:
        return (left[:, None] * right.t()).sum(2)
    return (right.t()[:, :, None] * left.t()).sum(1).t().contiguous()


def compile_job(folder: Path) -> None:
    # The probes that remain look for low-precision instructions, which float32 never uses.
    vars(cpu_vec_isa)["VecISA"].check_build = lambda *_: False
    job = runpy.run_path(str(folder / "job.py"))
    torch.set_num_threads(job["THREADS"])

    class Step(torch.nn.Module):
        def forward(self, *state: Tensor) -> Any:
            with FusableProducts():
                return job["forward"](self, *state)

    inputs = tuple(
        torch.empty_strided(shape, stride, dtype=dtype) for shape, stride, dtype in job["INPUTS"]
    )
    with torch.no_grad():
        program = torch.export.export(Step(), inputs)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(folder / "step.pt2"), inductor_configs=dict(OPTIONS)
        )


if __name__ == "__main__":
    compile_job(Path(sys.argv[1]))
    os._exit(0)  # tearing the compiler down is slow
