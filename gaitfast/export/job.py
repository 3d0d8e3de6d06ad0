"""Writes a GaitNet run as an ONNX file, once onnxruntime has reproduced its features."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gaitfast.core.files import write_atomically
from gaitfast.errors import GaitfastError, require
from gaitfast.evaluation.gaitnet import GaitNetRecogniser
from gaitfast.export.graph import INPUT, trace
from gaitfast.models.gaitnet.model import ROWS, GaitNet
from gaitfast.runs import Run

CHECKED_SHAPES = [(1, 1), (3, 8), (2, 50)]  # clips and frames
TOLERANCE = 1e-3  # on the distance between features, which have length 1
MOST_BYTES = 2**31 - 1  # of a protocol buffer


@dataclass(frozen=True)
class Exported:
    path: Path
    channels: int
    feature_size: int
    error: float  # the greatest distance between onnxruntime's feature and gaitfast's in the check


def export_onnx(run: str | os.PathLike[str], file: str | os.PathLike[str]) -> Exported:
    """Exports the function from clips to the features that `Recogniser.features` gives.

    The input is float32 [batch, frames, channels, 64, 64]: a store's frames, divided by 255.
    """
    source, path = Run(run), Path(file)
    if source.record.method != "gaitnet":
        raise GaitfastError(
            f"{source.path} is a run of MvGSR, and only GaitNet can be exported. MvGSR has no encoder: "
            "it infers a walk's feature by descending its generators' gradients."
        )
    _check_destination(path)
    require("onnx", "onnx", "onnxruntime", "onnxscript")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports its use to Microsoft
    model, channels = source.load_model(), source.record.channels
    assert isinstance(model, GaitNet)
    if source.model_file.stat().st_size > MOST_BYTES:
        raise GaitfastError(f"{source.model_file} is over the 2 GiB that an ONNX file can hold.")
    metadata = {"preprocessing": json.dumps(source.record.preprocessing), "channels": str(channels)}
    data = trace(model, channels, metadata).SerializeToString()
    differences = _differences(data, model, channels)
    error = float(np.linalg.norm(differences, axis=1).max())
    if not error <= TOLERANCE:
        raise GaitfastError(
            f"onnxruntime's features differ from gaitfast's by {error:.2g}, so {path} wasn't written. "
            "Try the latest torch, onnxscript and onnxruntime."
        )
    _check_destination(path)  # again, as tracing takes a while
    write_atomically(path, data)
    return Exported(path, channels, differences.shape[1], error)


def _check_destination(path: Path) -> None:
    if os.path.lexists(path):
        raise GaitfastError(f"{path} already exists. Choose another name, or remove it first.")
    if not path.parent.is_dir():
        raise GaitfastError(f"Can't write {path}: there is no folder {path.parent}.")


def _differences(data: bytes, model: GaitNet, channels: int) -> np.ndarray:
    """[clips, D]: onnxruntime's features less the recogniser's, on clips of random blocks."""
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    recogniser, random, rows = GaitNetRecogniser(model), np.random.default_rng(0), []
    for shape in CHECKED_SHAPES:
        blocks = random.integers(256, size=(*shape, channels, 16, 16), dtype=np.uint8)
        clips = blocks.repeat(ROWS // 16, -1).repeat(ROWS // 16, -2)
        (features,) = session.run(None, {INPUT: clips.astype(np.float32) / 255})
        for clip, feature in zip(clips, features, strict=True):
            stream = recogniser.stream()
            stream.push(clip, clip[:, 0])
            rows.append(feature - stream.feature().numpy())
    return np.stack(rows)
