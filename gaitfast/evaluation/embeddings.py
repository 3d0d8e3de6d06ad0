"""Embeddings with their walks' labels, and the .npz file that holds them under OpenGait's names."""

import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gaitfast.core.files import PARTIAL_SUFFIX, PathLike, refuse_existing, writing
from gaitfast.data import Walk
from gaitfast.errors import GaitfastError
from gaitfast.protocols.labels import sample
from gaitfast.protocols.protocol import Protocol

SUFFIX = ".npz"
LABELS = ("labels", "types", "views")  # subject, condition, view
MOST_BYTES = 32 << 30
LARGEST = 1e15  # whose square, summed, is still a float32


@dataclass(frozen=True, eq=False)
class Embeddings:
    """One row for each walk.

    Attributes:
        embeddings: floats `[N, D]` or `[N, D, parts]`.
        labels, types, views: `[N]`: each walk's subject, condition and view.
        trained: bool `[N]`: whether the model was trained on that subject, where that is known.
    """

    embeddings: np.ndarray
    labels: np.ndarray
    types: np.ndarray
    views: np.ndarray
    trained: np.ndarray

    @classmethod
    def of(cls, embeddings: np.ndarray, walks: Sequence[Walk], trained: Iterable[str] = ()) -> "Embeddings":
        labels, types, views = map(
            np.array, zip(*((w.subject, w.condition, w.view) for w in walks), strict=True)
        )
        return cls(embeddings, labels, types, views, np.isin(labels, list(trained)))

    def save(self, path: PathLike) -> None:
        """As a new .npz file, which appears whole or not at all."""
        path = check_new_file(path)
        partial = path.with_name(path.name + PARTIAL_SUFFIX)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    np.savez(file, **vars(self))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def walks(self, protocol: Protocol, known: Sequence[Walk] = ()) -> list[Walk]:
        """Labels that are numbers are spelled as the protocol or the known walks spell them."""
        spellings = zip(_spellings(protocol), ("subject", "condition", "view"), LABELS, strict=True)
        columns = [
            _spell(getattr(self, key), [*names, *(getattr(walk, field) for walk in known)])
            for names, field, key in spellings
        ]
        return [Walk(subject, condition, view, 0) for subject, condition, view in zip(*columns, strict=True)]


def check_new_file(path: PathLike) -> Path:
    if Path(path).suffix.lower() != SUFFIX:
        raise GaitfastError(f"The name of a file of embeddings must end in {SUFFIX}, and {path} doesn't.")
    refuse_existing(Path(path))
    return Path(path)


def read_embeddings(source: PathLike | Mapping[str, Any]) -> Embeddings:
    """From an .npz file, or from a mapping of the same arrays. Nothing is unpickled."""
    where = "The mapping" if isinstance(source, Mapping) else os.fspath(source)
    arrays = source if isinstance(source, Mapping) else _read_arrays(Path(source))
    if missing := [key for key in ("embeddings", *LABELS) if key not in arrays]:
        raise GaitfastError(
            f"{where} has no {', '.join(missing)}. It has {sample(map(str, arrays)) or 'nothing'}, where the "
            "arrays embeddings, labels (subjects), types (conditions) and views are expected."
        )
    embeddings = as_numbers(arrays["embeddings"], f"{where} has embeddings that")
    if embeddings.ndim not in (2, 3) or not embeddings.size:
        raise GaitfastError(
            f"{where} has embeddings of the shape {list(embeddings.shape)}, not [N, D] or [N, D, parts]."
        )
    columns = {key: _column(arrays[key], key, len(embeddings), where) for key in LABELS}
    if not is_usable(embeddings):
        rows = [row for row, embedding in enumerate(embeddings) if not is_usable(embedding)]
        raise GaitfastError(
            f"{where} has NaN, infinity or a value beyond {LARGEST:g} in {len(rows):,} embeddings. The "
            f"first is in row {rows[0]}, of {'/'.join(str(column[rows[0]]) for column in columns.values())}."
        )
    trained = _column(
        arrays.get("trained", np.zeros(len(embeddings), int)), "trained", len(embeddings), where
    )
    return Embeddings(embeddings, **columns, trained=trained == 1)


def as_numbers(values: Any, subject: str) -> np.ndarray:
    """A tensor, an array or a list of either. `subject` starts the complaint."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().float()
    try:
        if (array := np.asarray(values)).dtype.kind in "biuf":
            return array
    except (ValueError, TypeError, RuntimeError):
        pass
    raise GaitfastError(f"{subject} aren't one array of real numbers.")


def is_usable(embeddings: np.ndarray) -> bool:
    return float(embeddings.min()) > -LARGEST and float(embeddings.max()) < LARGEST


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    name = ""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise GaitfastError(f"{path} unpacks to more than the limit of {MOST_BYTES >> 30} GiB.")
            arrays = dict.fromkeys(
                (member.removesuffix(".npy") for member in archive.namelist()), np.empty(0)
            )
            for name in arrays.keys() & {"embeddings", *LABELS, "trained"}:
                with archive.open(f"{name}.npy") as member:
                    arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                    if member.read(1):  # and its checksum is checked only at the end
                        raise ValueError(f"{name} is longer than its shape")
            return arrays
    except OSError as error:
        raise GaitfastError(f"Can't read {path}: {error.strerror or error}.") from error
    except GaitfastError:
        raise
    except Exception as error:  # of the zip, a decompressor, or the parser of NumPy's headers
        if "allow_pickle" in str(error):
            raise GaitfastError(
                f"{path} holds {name} as pickled Python objects, which gaitfast never loads. Save it as "
                f"np.asarray({name}, dtype={'np.float32' if name == 'embeddings' else 'str'})."
            ) from error
        raise GaitfastError(f"{path} is not a whole file from numpy.savez ({error}).") from error


def _column(values: Any, key: str, count: int, where: str) -> np.ndarray:
    """Text, or whole numbers."""
    array = np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.shape not in ((count,), (count, 1)):
        raise GaitfastError(f"{where} has {count:,} embeddings, but {key} of the shape {list(array.shape)}.")
    array = array.ravel()
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind == "U":
        return array
    with np.errstate(invalid="ignore"):
        if array.dtype.kind in "biuf" and ((numbers := array.astype(np.int64)) == array).all():
            return numbers
    raise GaitfastError(f"{where} has {key} that are neither text nor whole numbers.")


def _spellings(protocol: Protocol) -> tuple[list[str], list[str], list[str]]:
    """The subjects, conditions and views that a protocol names."""
    subjects = [*(protocol.train if isinstance(protocol.train, list) else ()), *(protocol.test or ())]
    conditions, views = [*(protocol.gallery or ())], [*(protocol.skip_views or ())]
    if protocol.unlabelled:
        conditions += protocol.unlabelled.conditions + protocol.unlabelled.gallery
    for probes in (protocol.probes or {}).values():
        conditions += probes.conditions + protocol.gallery_of(probes)
        views += probes.views or []
        if isinstance(probes.gallery_views, dict):
            views += [view for own, others in probes.gallery_views.items() for view in (own, *others)]
        elif isinstance(probes.gallery_views, list):
            views += probes.gallery_views
    return subjects, conditions, views


def _spell(column: np.ndarray, names: Iterable[str]) -> list[str]:
    """Numbers that no name stands for get one width, so that their order is that of their names."""
    if column.dtype.kind == "U":
        return column.tolist()
    known = {int(name): name for name in names if name.isdecimal() and len(name) < 19}
    width = max(len(name) for name in [str(column.max()), *known.values()])
    return [known.get(number) or f"{number:0{width}d}" for number in column.tolist()]
