"""Writes a store beside its destination, and moves it there in one step once it is whole."""

import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from gaitfast.data import store
from gaitfast.data.store import Walk
from gaitfast.errors import GaitfastError


@dataclass(frozen=True)
class AlignedWalk:
    """What a store keeps of one walk."""

    walk: Walk
    frames: np.ndarray  # uint8 [T, C, H, W]
    masks: np.ndarray | None  # uint8 [T, H, W]; None where the frames are silhouettes
    gei: np.ndarray  # float32 [H, W]


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `destination` if the block succeeds, and vanishes if it doesn't.

    Files beside that folder are scratch, and vanish either way.
    """
    target = destination.resolve()
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise GaitfastError(f"{destination} already exists. Choose another name, or remove it first.")
        if target.is_mount() or target == Path.cwd():
            raise GaitfastError(f"A store can't take the place of {destination}. Name a folder inside it.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.partial-", dir=target.parent) as scratch:
            folder = Path(scratch, "store")  # unlike the private scratch folder, it follows the umask
            folder.mkdir()
            yield folder
            folder.rename(target)  # fails, rather than replaces, if the target has gained files since
    except OSError as error:
        raise GaitfastError(f"Can't write the store {destination}: {error}") from error


def write_store(folder: Path, walks: Iterable[AlignedWalk], preprocessing: dict[str, Any]) -> list[Walk]:
    """Streams at least one walk, in order and all of one kind, into an empty folder."""
    written, records, geis_checksum = [], [], 0
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}

        def append(name: str, array: np.ndarray, checksum: int = 0) -> int:
            if name not in files:
                files[name] = stack.enter_context(_durable(folder / name))
            data = np.ascontiguousarray(array).data
            files[name].write(data)
            return zlib.crc32(data, checksum)

        for aligned in walks:
            record = asdict(aligned.walk) | {"frames_crc32": append(store.FRAMES_FILE, aligned.frames)}
            if aligned.masks is not None:
                record["masks_crc32"] = append(store.MASKS_FILE, aligned.masks)
            geis_checksum = append(store.GEIS_FILE, aligned.gei.astype(store.GEI_DTYPE), geis_checksum)
            written.append(aligned.walk)
            records.append(record)

    contents = {
        "channels": aligned.frames.shape[1],
        "size": aligned.gei.shape,
        "masks": aligned.masks is not None,
        "preprocessing": preprocessing,
        "geis_crc32": geis_checksum,
        "walks": records,
    }
    index = {
        "format": store.FORMAT,
        "version": store.VERSION,
        "contents_crc32": store.contents_checksum(contents),
        "contents": contents,
    }
    with _durable(folder / store.INDEX_FILE) as file:
        file.write(json.dumps(index, indent=1).encode())
    return written


@contextmanager
def _durable(path: Path) -> Iterator[IO[bytes]]:
    """A new file whose bytes are on the disk when the block ends, so that a power cut can't hollow it."""
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
