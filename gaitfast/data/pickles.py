"""Reads a pickled NumPy array without running anything that the pickle names, NumPy included."""

import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from gaitfast.imaging.skips import UnusableFrame

NOT_AN_ARRAY = "not a pickle of one NumPy array of numbers"

_ERRORS = (
    pickle.UnpicklingError,
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    EOFError,
    OverflowError,
)
_MAX_OPCODES = 200  # an array takes about 60, whatever its size
_FRAME_HEADER_BYTES = 9
_NUMBER_TYPES = re.compile(r"b1|[iu][1248]|f[248]")
# No opcode that builds a container other than a tuple, or looks up anything but a global.
_OPCODES = re.compile(
    r"PROTO|FRAME|STOP|MARK|NONE|NEWTRUE|NEWFALSE|(STACK_)?GLOBAL|REDUCE|BUILD|MEMOIZE|(LONG_)?(BIN)?(PUT|GET)"
    r"|(BIN)?INT\d?|LONG1?|(EMPTY_)?TUPLE\d?|(SHORT_)?(BIN)?(UNICODE|BYTES|STRING)8?|BYTEARRAY8"
)


def decode_array(data: bytes) -> np.ndarray:
    """The array of booleans, integers or floats in a pickle of any protocol, from NumPy 1 or 2."""
    try:
        return _Unpickler(io.BytesIO(_screened(data)), encoding="latin-1").load().array
    except _ERRORS as error:
        raise UnusableFrame(NOT_AN_ARRAY) from error


def _screened(data: bytes) -> bytes:
    """The unpickler allocates what lengths and memo indices say, before it finds that they lie.

    Frames are dropped: they only speed reading, and a false one would have it read other opcodes than these.
    """
    pieces, start = [], 0
    for count, (opcode, argument, position) in enumerate(pickletools.genops(data)):
        lies = opcode.name.endswith("PUT") and int(argument or 0) > _MAX_OPCODES
        if lies or count > _MAX_OPCODES or not _OPCODES.fullmatch(opcode.name):
            raise pickle.UnpicklingError(opcode.name)
        if opcode.name == "FRAME" and position is not None:
            pieces.append(memoryview(data)[start:position])
            start = position + _FRAME_HEADER_BYTES
    return b"".join([*pieces, memoryview(data)[start:]])


class _Dtype:
    """Stands in for `numpy.dtype`."""

    def __init__(self, code: str, *_flags: bool) -> None:
        if not _NUMBER_TYPES.fullmatch(code):
            raise pickle.UnpicklingError(code)
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`, and for the function that makes an empty one to fill."""

    def __init__(self, *_empty: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, shape, dtype, fortran, data = state
        data = _bytes(data) if isinstance(data, str) else data
        self.array = _view(data, dtype, shape, "F" if fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None) -> _Array:
    """Protocol 5. With the order "K", the array's axes lie in memory in the order of `axes`."""
    loaded = _Array()
    loaded.array = _view(data, dtype, shape, "C" if order == "K" else order).transpose(
        axes or range(len(shape))
    )
    return loaded


def _view(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    if not all(type(side) is int and side >= 0 for side in shape):
        raise pickle.UnpicklingError("shape")
    if math.prod(shape) * dtype.dtype.itemsize != len(data):
        raise pickle.UnpicklingError("size")
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    """Protocols 0 to 2 spell bytes as text."""
    return text.encode("latin-1")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return {
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Array,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.numeric._frombuffer": _from_buffer,
            "_codecs.encode": _bytes,
            "__builtin__.bytes": _bytes,
        }[f"{module}.{name}".replace("numpy._core.", "numpy.core.")]
