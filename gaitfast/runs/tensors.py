"""Files of tensors whose damage is noticed."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gaitfast.core.files import check_size, write_atomically
from gaitfast.errors import GaitfastError

MOST_TENSOR_BYTES = 32 << 30


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(on_host, {"crc32": _checksum(on_host)}))


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        check_size(path, MOST_TENSOR_BYTES)
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            is_whole = (file.metadata() or {}).get("crc32") == _checksum(tensors)
    except OSError as error:
        raise GaitfastError(f"Can't read {path}: {error.strerror or error}.") from error
    except (safetensors.SafetensorError, RuntimeError, TypeError) as error:  # torch refuses absurd shapes
        raise GaitfastError(f"{path} is damaged: {str(error).splitlines()[0]}.") from error
    if not is_whole:
        raise GaitfastError(f"{path} is damaged: it doesn't match its checksum.")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
