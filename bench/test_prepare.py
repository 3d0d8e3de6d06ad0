"""`prepare` on CASIA-A, from the archive and from the unpacked folder."""

import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

from bench import opencv_prepare
from bench.conftest import Race, Work
from gaitfast.data import prepare


@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs GAITFAST_TEST_DATA")
@pytest.mark.parametrize("form", ["folder", "archive"])
def test_prepare_casia_a(race: Race, tmp_path: Path, form: str) -> None:
    source = Path(os.environ["GAITFAST_TEST_DATA"], "casia-a.tar.gz")
    if form == "folder":
        with tarfile.open(source) as archive:
            source = tmp_path / "unpacked"
            archive.extractall(source, filter="data")

    def into_a_fresh_folder(tool: Callable[..., object]) -> Work:
        def work() -> None:
            with TemporaryDirectory(dir=tmp_path) as scratch:
                tool(source, Path(scratch, "store"), workers=torch.get_num_threads())

        return work

    race(
        into_a_fresh_folder(prepare), {"OpenCV pool": into_a_fresh_folder(opencv_prepare.prepare)}, target=2.0
    )
