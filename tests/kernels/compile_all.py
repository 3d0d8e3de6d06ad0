"""Compiles every Triton kernel for one chip, with no GPU, through the real launch code, and checks the code.

Usage: python -m tests.kernels.compile_all CAPABILITY [MODE...]. A process of its own, since the other
tests have put Triton in interpreter mode.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from gaitfast.kernels import langevin, launch, lstm, tiles
from gaitfast.ops.verdicts import typical_batch, verdicts

# For sm_80 code the limit is that of sm_86 and sm_89, which run it with less.
SHARED_MEMORY = {80: 99 * 1024, 90: 227 * 1024}
MODES = ["tf32", "tf32x3", "fp16", "bf16"]
OPERAND_IN_PTX = {"tf32": ".tf32", "tf32x3": ".tf32", "fp16": ".f16", "bf16": ".bf16"}
META = torch.device("meta")


def chain_workspace(widths, mode, has_options, batch=32):
    depth = len(widths) - 1
    vectors = (has_options, True, has_options, has_options) * depth
    model = langevin.ChainModel(
        (widths,), ((0.0,) * depth,), vectors, (1,), has_options, mode, typical_batch(batch)
    )
    return langevin.ChainWorkspace(META, model, batch)


def clip_workspace(mode, batch, frames=3):
    model = lstm.LstmModel(32, 256, 3, mode, True, typical_batch(batch), 74, mode)
    return lstm.LstmWorkspace(META, model, batch, frames)


def workspaces(mode):
    """The papers' sizes with every candidate tile, then odd sizes with every option."""
    chosen = verdicts(META).tiles
    for rank in range(3):
        for batch in (1, 128):
            yield chain_workspace((100, 512, 256, 128, 64, 1), mode, False, batch)
            yield clip_workspace(mode, batch)
        chosen.update({layer: names[(rank + 1) % len(names)] for layer, names in tiles.offered.items()})
    assert max(map(len, tiles.offered.values())) == 3
    for batch in (1, 128):
        yield chain_workspace((7, 80, 9, 3), mode, True, batch)
    yield lstm.LstmWorkspace(META, lstm.LstmModel(5, 67, 1, mode, False, 3, 5153, mode, True), 3, 2)


def compiled_kernels(steps):
    return {kernel.hash: kernel for kernel in (step.compile() for step in steps)}


def check(capability, mode):
    steps = [step for space in workspaces(mode) for step in space.launches()]
    launch.compile_together(steps)
    known = compiled_kernels(steps)
    for kernel in known.values():
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= SHARED_MEMORY[capability], (kernel.name, kernel.metadata.shared)
        if kernel.name.removesuffix("_kernel") in ("up", "down", "residual", "forward", "backward", "matmul"):
            lines = kernel.asm["ptx"].splitlines()
            products = [line for line in lines if "mma.sync" in line or "mma_async" in line]
            assert products and all(OPERAND_IN_PTX[mode] in line for line in products), kernel.name
        print(capability, mode, kernel.name, kernel.metadata.shared)
    return known


def check_new_sizes_compile_nothing(mode, known):
    for batch, frames in ((1, 1), (7, 16), (50, 5), (1024, 70)):
        chains = chain_workspace((100, 512, 256, 128, 64, 1), mode, False, batch)
        steps = [*chains.launches(), *clip_workspace(mode, batch, frames).launches()]
        new = [kernel.name for key, kernel in compiled_kernels(steps).items() if key not in known]
        assert not new, (batch, frames, new)


def pretend_to_be(capability):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    launch.can_overlap = lambda device: capability >= 90


if __name__ == "__main__":
    pretend_to_be(int(sys.argv[1]))
    for name in sys.argv[2:] or MODES:
        check_new_sizes_compile_nothing(name, check(int(sys.argv[1]), name))
