import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

pytest.importorskip("triton")

USUAL = [(80, "tf32x3"), (80, "fp16"), (90, "tf32"), (90, "bf16")]  # every mode once


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("capability", "mode"),
    [
        pytest.param(*case, marks=[] if case in USUAL else [pytest.mark.large])
        for case in product([80, 90], ["tf32", "tf32x3", "fp16", "bf16"])
    ],
)
def test_kernels_compile_fit_and_use_tensor_cores(capability, mode):
    result = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_all", str(capability), mode],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
