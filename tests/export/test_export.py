import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from gaitfast.cli import app
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import load_recogniser
from gaitfast.export import _OnnxLstm, export_onnx
from gaitfast.runs import Run
from tests.runs.release import FIXTURES
from tests.toy import toy_run, toy_store, toy_walks

RELEASED = FIXTURES / "version-1"


@pytest.fixture
def onnxruntime(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    pytest.importorskip("onnxscript")
    return pytest.importorskip("onnxruntime")


def assert_gives_the_runs_features(session, run, store):
    expected = load_recogniser(run, "cpu").features(store, range(len(store.walks)))
    for length in {walk.length for walk in store.walks}:
        indices = [index for index, walk in enumerate(store.walks) if walk.length == length]
        clips = np.stack([store.frames(index) for index in indices]).astype(np.float32) / 255
        (found,) = session.run(["features"], {"clips": clips})
        torch.testing.assert_close(torch.from_numpy(found), expected[indices], rtol=0, atol=1e-5)


def test_the_graph_gives_the_recognisers_features_for_any_batch_and_length(onnxruntime, tmp_path):
    settings = {"steps": 30, "frame_step": 3}
    run = toy_run("gaitnet", toy_store(tmp_path / "data", channels=3), tmp_path / "run", settings)
    exported = export_onnx(run.path, tmp_path / "gäit net.onnx")
    session = onnxruntime.InferenceSession(exported.path)
    lengths = [1, 2, 2, 3, 9, 9, 9, 9, 9, 130]
    walks = [replace(walk, length=length) for walk, length in zip(toy_walks(), lengths, strict=False)]
    assert_gives_the_runs_features(session, run, toy_store(tmp_path / "walks", walks, channels=3))
    assert session.get_inputs()[0].shape == ["batch", "frames", 3, 64, 64]
    assert session.get_outputs()[0].shape == ["batch", exported.feature_size]
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"]) == {"toy": 1}
    assert b"gaitnet.py" not in exported.path.read_bytes()
    pytest.importorskip("onnx").checker.check_model(exported.path, full_check=True)


def test_the_command_exports_a_released_run(onnxruntime, tmp_path):
    result = CliRunner().invoke(app, ["export", str(RELEASED / "gaitnet"), str(tmp_path / "a.onnx")])
    assert result.exit_code == 0 and "[batch, frames, 1, 64, 64]" in result.stdout
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert_gives_the_runs_features(session, Run(RELEASED / "gaitnet"), toy_store(tmp_path / "data"))


def test_a_graph_that_gives_other_features_is_not_written(onnxruntime, tmp_path, monkeypatch):
    monkeypatch.setattr(_OnnxLstm, "_gates", lambda lstm, name: getattr(lstm, name)[None])
    with pytest.raises(GaitfastError, match="features differ"):
        export_onnx(RELEASED / "gaitnet", tmp_path / "a.onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "name", "cause"),
    [
        ("mvgsr", "a.onnx", "can't be exported"),
        ("gaitnet", "mine.onnx", "already exists"),
        ("gaitnet", "nowhere/a.onnx", "no folder"),
        ("gaitnet", "a.onnx", r"needs .*onnxscript.* pip install .*\[onnx\]"),
    ],
)
def test_refusals_name_their_cause(method, name, cause, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(GaitfastError, match=cause):
        export_onnx(RELEASED / method, tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
