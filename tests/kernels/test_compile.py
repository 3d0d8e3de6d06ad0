import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")


@pytest.mark.compiles
@pytest.mark.parametrize("mode", ["tf32", "tf32x3", "fp16", "bf16"])
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_fit_and_use_tensor_cores(capability, mode):
    result = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_all", str(capability), mode],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
