"""Writes a run as an ONNX file, once onnxruntime has reproduced its features."""

import json
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.core.files import PathLike, refuse_existing, write_atomically
from gaitfast.errors import GaitfastError, require
from gaitfast.imaging.align import SIZE
from gaitfast.models.recogniser import Recogniser
from gaitfast.runs import Run, load_recogniser

CHECKED_SHAPES = [(1, 1), (3, 8), (2, 50)]  # clips and frames
TOLERANCE = 1e-3  # on the distance between features, which have length 1
MOST_BYTES = 2**31 - 1  # of a protocol buffer
OPSET = 18
INPUT, OUTPUT = "clips", "features"


@dataclass(frozen=True)
class Exported:
    path: Path
    channels: int
    feature_size: int
    error: float  # the greatest distance between onnxruntime's feature and gaitfast's in the check


def export_onnx(run: PathLike, file: PathLike) -> Exported:
    """Exports the function from clips to the features that `Recogniser.features` gives.

    The input is float32 [batch, frames, channels, 64, 64]: a store's frames, divided by 255.
    """
    source, path = Run(run), Path(file)
    features, channels = _Features(source), source.record.channels
    if not features.recogniser.example_frames:
        raise GaitfastError(
            f"{source.path} is a run of {source.record.method}, which can't be exported: it has no encoder, "
            "and finds a walk's feature by iteration."
        )
    _check_destination(path)
    require("onnx", "onnx", "onnxruntime", "onnxscript")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports its use to Microsoft
    if source.model_file.stat().st_size > MOST_BYTES:
        raise GaitfastError(f"{source.model_file} is over the 2 GiB that an ONNX file can hold.")
    metadata = {"preprocessing": json.dumps(source.record.preprocessing), "channels": str(channels)}
    data = _trace(features, channels, metadata).SerializeToString()
    differences = _differences(data, load_recogniser(source, "cpu"), channels)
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
    refuse_existing(path)
    if not path.parent.is_dir():
        raise GaitfastError(f"Can't write {path}: there is no folder {path.parent}.")


def _differences(data: bytes, recogniser: Recogniser, channels: int) -> np.ndarray:
    """[clips, D]: onnxruntime's features less the recogniser's, on clips of random blocks."""
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    random, rows = np.random.default_rng(0), []
    for shape in CHECKED_SHAPES:
        blocks = random.integers(256, size=(*shape, channels, 16, 16), dtype=np.uint8)
        clips = blocks.repeat(4, -1).repeat(4, -2)
        (features,) = session.run(None, {INPUT: clips.astype(np.float32) / 255})
        for clip, feature in zip(clips, features, strict=True):
            stream = recogniser.stream()
            stream.push(clip, clip[:, 0])
            rows.append(feature - stream.feature().numpy())
    return np.stack(rows)


class _OnnxLstm(nn.LSTM):
    """Traces to ONNX's own operator. torch's tracer would unroll the steps, and so fix the clips' length."""

    def forward(self, inputs: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        x = inputs.transpose(0, 1) if self.batch_first else inputs
        for layer in range(self.num_layers):
            weights = [self._gates(f"weight_{part}_l{layer}") for part in ("ih", "hh")]
            bias = torch.cat([self._gates(f"bias_{part}_l{layer}") for part in ("ih", "hh")], 1)
            x = torch.onnx.ops.symbolic(
                "LSTM",
                [x, *weights, bias],
                {"hidden_size": self.hidden_size},
                dtype=x.dtype,
                shape=[x.shape[0], 1, x.shape[1], self.hidden_size],  # the 1 counts directions
                version=OPSET,
            ).squeeze(1)
        return x.transpose(0, 1) if self.batch_first else x, None

    def _gates(self, name: str) -> Tensor:
        """A parameter with its gates in ONNX's order."""
        enter, forget, cell, leave = getattr(self, name).chunk(4)
        return torch.cat([enter, leave, forget, cell])[None]


class _Features(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.model = run.load_model()
        self.recogniser = run.record.recogniser(self.model)
        for module in self.model.modules():
            if type(module) is nn.LSTM:
                module.__class__ = _OnnxLstm

    def forward(self, clips: Tensor) -> Tensor:
        return self.recogniser.embed(clips)


def _trace(features: _Features, channels: int, metadata: Mapping[str, str]) -> Any:
    """An `onnx.ModelProto` from clips [batch, frames, channels, 64, 64] to their features."""
    example = torch.zeros(2, features.recogniser.example_frames, channels, *SIZE)
    with ops.use_backend("reference"), torch.no_grad(), _without_the_exporters_remarks():
        program = torch.onnx.export(
            features.eval(),
            (example,),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: "batch", 1: "frames"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    return program.model_proto


@contextmanager
def _without_the_exporters_remarks() -> Iterator[None]:
    """They concern torch's insides. The graph is checked by its results."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
