import pickle

import numpy as np
import pytest

from gaitfast.data.pickles import decode_array
from gaitfast.imaging.skips import UnusableFrame

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_of_any_type_and_order_come_back(protocol):
    rng = np.random.default_rng(protocol)
    for _ in range(100):
        shape = rng.integers(0, 5, rng.integers(0, 5))
        dtype = rng.choice(["u1", "?", "<f4", ">f8", "f2", ">i2", "i8"])
        array = rng.integers(0, 256, shape).astype(dtype).transpose(rng.permutation(len(shape)))
        loaded = decode_array(pickle.dumps(array, protocol))
        assert loaded.shape == array.shape and np.array_equal(loaded, array)


@pytest.mark.parametrize("module", [b"numpy.core.", b"numpy._core."])
def test_numpy_1_and_2_both_load(module):
    data = pickle.dumps(np.arange(6), 2).replace(b"numpy._core.", b"numpy.core.")
    assert decode_array(data.replace(b"numpy.core.", module)).tolist() == list(range(6))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_else_is_loaded_or_run(tmp_path, protocol):
    class Intruder:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    others = [Intruder(), np.array([Intruder()]), np.zeros(2, "u1,O"), np.array(["a"]), [np.ones(1)], 1]
    for other in others:
        with pytest.raises(UnusableFrame, match="one NumPy array"):
            decode_array(pickle.dumps(other, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"Nr\xff\xff\xff\x7f.",  # a memo of 2**31 entries
        b"\x96" + (2**40).to_bytes(8, "little") + b".",  # a terabyte of bytes
        b"\x95" + (2**40).to_bytes(8, "little") + b"N.",  # a frame as long
        b"N" + b"\x85" * 10**6 + b".",  # tuples a million deep
    ],
    ids=len,
)
def test_lengths_that_lie_are_refused_before_they_are_allocated(data):
    with pytest.raises(UnusableFrame):
        decode_array(data)
