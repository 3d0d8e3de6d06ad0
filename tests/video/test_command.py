import json
from fractions import Fraction

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from gaitfast.cli import app
from gaitfast.errors import GaitfastError
from gaitfast.video import follow_people, list_tracks, read_frames
from gaitfast.video.annotate import Annotator
from tests.video.scenes import Walk, backdrop, film, write_video

av = pytest.importorskip("av")


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    walks = [Walk.of(1), Walk.of(2, view=270, start=(0.15, 0.8), end=(0.85, 0.8))]
    return film(tmp_path_factory.mktemp("video") / "two.mp4", walks)


def test_track_lists_and_draws(video, tmp_path):
    outputs = ["--annotate", str(tmp_path / "out.mp4"), "--sheets", str(tmp_path / "sheets")]
    result = CliRunner().invoke(app, ["track", str(video), "--json", *outputs], catch_exceptions=False)
    tracks = json.loads(result.stdout)
    assert [(track["track"], track["start"], track["end"]) for track in tracks] == [
        (1, 0, 2.96),
        (2, 0, 2.96),
    ]
    for track in tracks:
        assert track["usable_frames"] + sum(track["left_out"].values()) == track["frames"]
        assert 72 <= track["frames"] <= 75  # one hides the other for a moment
        rows = -(-track["usable_frames"] // 16)
        assert cv2.imread(str(tmp_path / f"sheets/track-{track['track']}.png")).shape == (64 * rows, 1024, 3)
    assert len(list(read_frames(tmp_path / "out.mp4"))) == 75
    assert (
        f"{track['usable_frames']} of {track['frames']}"
        in CliRunner().invoke(app, ["track", str(video)]).stdout
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
def test_annotation_draws_labelled_tracks_and_keeps_times(video, tmp_path, suffix):
    annotator = Annotator(video, tmp_path / f"out{suffix}")
    sightings = list(annotator.record(follow_people(video)))
    annotator.write({1: "Zoë Ärger"})
    before, after = list(read_frames(video)), list(read_frames(tmp_path / f"out{suffix}"))
    assert [frame.time for frame in after] == pytest.approx([frame.time for frame in before])
    changed = np.abs(after[0].pixels.astype(int) - before[0].pixels).max(2) > 60
    for sighting in (sighting for sighting in sightings if sighting.frame == 0):
        x1, y1, x2, y2 = map(round, sighting.box)
        assert (changed[y1:y2, x1].mean() > 0.7) == (sighting.track == 1)
        assert (changed[y1 - 12 : y1 - 2, x1:x2].mean() > 0.4) == (sighting.track == 1)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
@pytest.mark.parametrize(("rate", "jitter"), [(10, 0), (Fraction(30_000, 1001), 0), (60, 0), (30, 0.004)])
def test_annotation_keeps_the_frame_rate_and_the_duration(tmp_path, suffix, rate, jitter):
    times = np.arange(60) / rate + np.random.default_rng(0).uniform(0, jitter, 60) if jitter else None
    source = write_video(tmp_path / "in.mp4", [backdrop((64, 48))] * 60, fps=rate, times=times)
    Annotator(source, tmp_path / f"out{suffix}").write({})
    with av.open(str(tmp_path / f"out{suffix}")) as file:
        assert float(file.streams.video[0].average_rate) == pytest.approx(float(rate), rel=jitter + 1e-4)
        assert file.duration / 1e6 == pytest.approx(float(60 / rate), abs=jitter + 0.002)
        assert len(list(file.decode())) == 60


def test_nothing_is_overwritten(video, tmp_path):
    before = video.read_bytes()
    for output in ({"annotate": video}, {"sheets": video.parent}, {"annotate": tmp_path / "out.gif"}):
        with pytest.raises(GaitfastError, match=r"exists|must end in"):
            list_tracks(video, **output)
    assert video.read_bytes() == before and not list(tmp_path.iterdir())
