"""`prepare` on videos and photographs of synthetic walkers."""

import os

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from gaitfast.cli import app
from gaitfast.data import Store
from gaitfast.data.layouts import label
from gaitfast.data.readers import videos
from gaitfast.data.sources import File
from gaitfast.errors import GaitfastError
from gaitfast.video import VideoOptions, align_video
from tests.data.trees import labels, pack
from tests.video.scenes import Walk, backdrop, pictures, write_video

SIZE = (200, 120)


@pytest.fixture(scope="module")
def footage():
    """RGB frames of one walk, and their true masks."""
    walk = Walk.of(person=1, clothes=1, heights=(0.6, 0.6))
    frames = list(pictures([walk], np.arange(50) / 25, backdrop(SIZE), keep_masks=True))
    return np.array(frames), np.array(walk.masks)


@pytest.fixture
def record(tmp_path):
    pytest.importorskip("av")

    def record(name, frames):
        (path := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        return write_video(path, frames)

    return record


@pytest.fixture
def true_gei(tmp_path, footage, save, prepared):
    return prepared(save(tmp_path / "truth/1/a/0", footage[1]).parents[2])[0].geis[0]


def command(*arguments):
    result = CliRunner().invoke(app, ["prepare", *map(str, arguments), "--workers", "1"])
    assert result.exit_code == 0, result.exception
    return Store(arguments[1])


@pytest.mark.parametrize("wrapper", ["", "wrap/", "my data/2024/"])
@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["001-nm-01-090.avi", "more/002-cl-02-000.AVI"], [("001", "nm-01", "090"), ("002", "cl-02", "000")]),
        (["session1/001_02.mp4", "session2/148_01.mp4"], [("001", "s1-02", "000"), ("148", "s2-01", "000")]),
        (["001/nm-01/090.mp4", "001/nm-02/090.mp4"], [("001", "nm-01", "090"), ("001", "nm-02", "090")]),
        (["al/coat/side/x.mp4", "bo/coat/side/y.mov"], [("al", "coat", "side"), ("bo", "coat", "side")]),
        (["al/coat/side.mp4", "bo/coat/side.mkv"], [("al", "coat", "side"), ("bo", "coat", "side")]),
        (["al/IMG_1.mp4", "bo/IMG_2.MOV"], [("al", "IMG_1", "000"), ("bo", "IMG_2", "000")]),
    ],
)
def test_layouts(wrapper, paths, expected):
    files = [File(wrapper + path, 0, "") for path in paths]
    assert sorted(label(files, videos.LAYOUTS).walks()) == expected


def test_one_video_gives_colour_or_silhouettes(tmp_path, footage, record):
    video = record("Zoë.mp4", footage[0])
    colour = command(video, tmp_path / "colour")
    silhouettes = command(video, tmp_path / "silhouettes", "--content", "silhouette")
    assert labels(colour) == [("Zoë", "1", "000")] and (colour.channels, silhouettes.channels) == (3, 1)
    np.testing.assert_array_equal(colour.masks(0), silhouettes.masks(0))
    np.testing.assert_array_equal(colour.frames(0), align_video(("", "", ""), video)[0].frames)


def test_casia_b_uses_its_empty_rooms_and_reports_bad_videos(footage, record, prepared, either, monkeypatch):
    rooms = []

    def spy(labels, source, options, **more):
        rooms.append(options.background and options.background.read_bytes())
        return align_video(labels, source, options, **more)

    monkeypatch.setattr("gaitfast.video.align_video", spy)
    room = record("001-bkgrd-090.avi", [backdrop(SIZE)] * 10)
    record("001-nm-01-090.avi", footage[0])
    room.with_name("002-nm-01-090.avi").write_text("not a video")
    store, skipped = prepared(either(room.parent))
    assert labels(store) == [("001", "nm-01", "090")] and rooms == [room.read_bytes(), None]
    assert "1 walk: " in skipped and "002-nm-01-090.avi" in skipped and "bkgrd" not in skipped


def test_workers_read_the_videos_of_a_manifest(footage, record, prepared):
    folder = record("a b.mkv", footage[0]).parent
    record("c.mov", footage[0][:, :, ::-1])
    (folder / "walks.csv").write_text("path,subject,condition,view\na b.mkv,1,x,090\nc.mov,1,x,270\n")
    store, _ = prepared(folder / "walks.csv", workers=2)
    assert labels(store) == [("1", "x", "090"), ("1", "x", "270")]
    assert np.abs(store.geis[0] - store.geis[1, :, ::-1]).mean() < 0.02


def test_a_video_takes_masks_from_a_folder_or_a_video(tmp_path, footage, record, save, true_gei):
    video = record("walk.mp4", footage[0])
    as_video = write_video(tmp_path / "masks.mp4", footage[1][..., None].repeat(3, -1))
    for number, masks in enumerate([save(tmp_path / "mine", footage[1]), as_video]):
        store = command(video, tmp_path / f"store{number}", "--masks", masks)
        assert np.abs(store.geis[0] - true_gei).mean() < 0.01


def test_photographs_without_masks_are_read_as_video(tmp_path, footage, save, prepared, either, true_gei):
    save(tmp_path / "fvg/session1/001_01", footage[0][..., ::-1])
    store, _ = prepared(either(tmp_path / "fvg"))
    assert (labels(store), store.channels) == ([("001", "s1-01", "000")], 3)
    assert np.abs(store.geis[0] - true_gei).mean() < 0.02


@pytest.mark.parametrize("state", ["is_available", "is_initialized"])
def test_a_network_on_a_gpu_never_runs_in_a_forked_worker(tmp_path, prepared, monkeypatch, state):
    def spy(*arguments, **options):
        raise GaitfastError(f"in process {os.getpid()}.")

    monkeypatch.setattr("gaitfast.video.align_video", spy)
    monkeypatch.setattr("gaitfast.data.preparing.choose_device", lambda name: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, state, lambda: True)
    source = pack(tmp_path / "a.zip", [("al.mp4", b""), ("bo.mp4", b"")])
    with pytest.raises(GaitfastError, match=rf"in process {os.getpid()}\."):
        prepared(source, video=VideoOptions(masks="detr-sam"), workers=2)


def test_a_video_of_nobody_says_so(record, prepared):
    with pytest.raises(GaitfastError, match=r"(?s)No walk is usable.*nobody.*hall\.mp4"):
        prepared(record("hall.mp4", [backdrop(SIZE)] * 20))


def test_one_video_of_masks_is_refused_for_many_walks(footage, record, prepared):
    videos = [record(name, footage[0][:2]) for name in ("a.mp4", "b.mp4")]
    with pytest.raises(GaitfastError, match="masks of one walk"):
        prepared(videos[0].parent, video=VideoOptions(masks=videos[1]))
