"""A short run of the fuzzer, and what longer ones have found."""

import pickle
from itertools import islice

import cv2
import numpy as np
import pytest

from gaitfast.data.pickles import decode_array
from gaitfast.imaging.images import decode_frame
from gaitfast.imaging.skips import UnusableFrame
from tests.data import fuzz


@pytest.mark.filterwarnings("ignore:invalid escape sequence")  # in the strings of damaged pickles
@pytest.mark.parametrize("target", fuzz.TARGETS)
def test_mutated_files_are_read_or_refused(tmp_path, target):
    accepted = [fuzz.is_accepted(target, data, tmp_path) for data in islice(fuzz.inputs(target, 0), 400)]
    assert any(accepted) and not all(accepted)


@pytest.mark.parametrize("chunk", [b"PLTE", b"IEND"])
def test_a_png_chunk_that_claims_gigabytes_never_reaches_opencv(monkeypatch, chunk):
    data = fuzz.saved("P", "PNG")
    at = data.index(chunk)
    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(UnusableFrame):
        decode_frame(data[: at - 4] + b"\x7f\0\0\0" + data[at:])


def test_a_pickle_frame_that_ends_inside_an_opcode_changes_nothing():
    data = pickle.dumps(np.arange(8, dtype="u1"), 5)
    for length in range(len(data)):
        assert decode_array(data[:3] + length.to_bytes(8, "little") + data[11:]).tolist() == list(range(8))
