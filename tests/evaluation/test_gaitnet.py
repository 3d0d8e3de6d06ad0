import cv2
import numpy as np
import pytest
import torch

from gaitfast.data import Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import load_recogniser
from gaitfast.evaluation.swap import ZOOM, write_swap_grid
from gaitfast.models.gaitnet import recogniser as gaitnet
from gaitfast.models.gaitnet.network import central_columns
from tests.toy import PROTOCOL, toy_run, toy_store, toy_walks


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"), [*toy_walks(), Walk("012", "a", "000", 23)], channels=3)


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return toy_run("gaitnet", store, tmp_path_factory.mktemp("run"), {"frame_step": 3})


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_the_whole_clips_feature_at_any_moment(run, store, seed, monkeypatch):
    monkeypatch.setattr(gaitnet, "FRAMES_AT_ONCE", 7)
    recogniser, last = load_recogniser(run, "cpu"), len(store.walks) - 1
    frames, stream, done = store.frames(last), recogniser.stream(), 0
    for piece in np.split(frames, np.sort(np.random.default_rng(seed).integers(1, 23, 5))):
        stream.push(piece, piece[:, 0])
        done += len(piece)
        clip = torch.tensor(central_columns(frames[:done], 48))[None] / 255
        torch.testing.assert_close(stream.feature(), recogniser.model.describe(clip)[0], atol=1e-4, rtol=0)
    torch.testing.assert_close(stream.feature(), recogniser.features(store, [0, last])[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("frames_at_once", "batch_size"), [(128, 64), (20, 7), (4, 64)])
def test_a_feature_does_not_depend_on_the_walks_beside_it(
    run, store, frames_at_once, batch_size, monkeypatch
):
    monkeypatch.setattr(gaitnet, "FRAMES_AT_ONCE", frames_at_once)
    recogniser = load_recogniser(run, "cpu")
    indices = [*np.random.default_rng(0).permutation(len(store.walks)).tolist(), 3, 3]
    alone = [recogniser.embed(torch.tensor(store.frames(index))[None] / 255) for index in indices]
    scan, sizes = recogniser.model.scan, []
    monkeypatch.setattr(recogniser.model, "scan", lambda clips: sizes.append(clips.shape[:2]) or scan(clips))
    features = recogniser.features(store, indices, batch_size=batch_size)
    torch.testing.assert_close(features, torch.cat(alone), atol=1e-4, rtol=0)
    assert max(size.numel() for size in sizes) <= 2 * max(
        frames_at_once, 12
    )  # with mirrors, and a whole span
    assert frames_at_once < 20 or len(sizes) < len(indices) * 0.6


def test_the_cosine_is_the_sum_of_its_parts(run, store):
    recogniser = load_recogniser(run, "cpu")
    features = recogniser.features(store, range(6))
    scores = recogniser.scores(features, features, [6])
    torch.testing.assert_close(scores["cosine"], recogniser.similarity(features, features))
    torch.testing.assert_close(scores["lstm"].diag(), torch.full([6], run.record.settings.lstm_share))


def test_a_cell_of_the_grid_has_its_rows_appearance_and_its_columns_pose(run, store, tmp_path):
    write_swap_grid(run.path, store.path, tmp_path / "grid.png", protocol=PROTOCOL, appearance="a", pose="b")
    picture = torch.tensor(cv2.imread(str(tmp_path / "grid.png"))[::ZOOM, ::ZOOM, ::-1].copy()) / 255
    cells = picture.view(6, 64, 6, 48, 3).permute(0, 2, 4, 1, 3)
    model = run.load_model()
    expected = model.decode(model.encode(cells[2, :1])[0], model.encode(cells[0, 3:4])[1])
    torch.testing.assert_close(cells[2, 3:4], expected, atol=0.003, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("old.png", {}, "already exists"),
        ("new.txt", {}, r"\.png"),
        ("new.png", {"pose": "cl-01"}, "condition cl-01"),
    ],
)
def test_a_grid_that_cant_be_drawn_is_explained(run, store, tmp_path, name, options, cause):
    (tmp_path / "old.png").write_text("mine")
    with pytest.raises(GaitfastError, match=cause):
        write_swap_grid(run.path, store.path, tmp_path / name, protocol=PROTOCOL, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
