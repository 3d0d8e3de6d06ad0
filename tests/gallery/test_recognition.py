"""Enrolment and identification, from sources to answers."""

import json
import shutil
from fractions import Fraction
from itertools import chain

import numpy as np
import pytest
import torch
from PIL import Image

from gaitfast.data import read_walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.calibration import Calibration
from gaitfast.gallery import enroll, identify, list_people, remove_person
from gaitfast.gallery.file import read_walks
from gaitfast.gallery.tracks import WalkModel
from gaitfast.runs import bundled
from gaitfast.video import VideoOptions, read_frames
from tests import toy
from tests.video.scenes import Walk, backdrop, film, pictures, write_video

ANN, BO, STRANGER = 0, 1, 2


@pytest.fixture
def gallery(tmp_path):
    return tmp_path / "people.db"


def together(folder, upper, lower):
    """Two people who are both in view all the time."""
    pytest.importorskip("av")
    walks = [
        Walk.of(person, 3, start=(0.85, ground), end=(0.15, ground), heights=(0.36, 0.36))
        for person, ground in ((upper, 0.45), (lower, 0.95))
    ]
    return film(folder / "pair.mp4", walks, seconds=2, size=(320, 360))


def in_turn(path, *people):
    pytest.importorskip("av")
    wall, times = backdrop(), np.arange(50) / 25
    scenes = (
        chain(pictures([Walk.of(person, phase=0.3 * turn)], times, wall), [wall] * 50)
        for turn, person in enumerate(people)
    )
    return write_video(path, chain(*scenes))


def test_from_videos_to_a_name_on_the_command_line(gaitfast, gallery, video):
    run, odd_name = "pretrained", "[red]Bo'); --\" :smile:"
    code, out, _ = gaitfast("enroll", run, gallery, "Ann", video(ANN), video(ANN, 1))
    assert code == 0 and "2 walks of Ann" in out
    assert gaitfast("enroll", run, gallery, odd_name, video(BO))[0] == 0

    code, out, err = gaitfast("identify", run, gallery, video(BO, 2), "--json")
    [answer] = json.loads(out)
    assert code == 0 and answer["name"] == odd_name and "false-accept rate of 5%" in err
    assert 0 <= answer["start"] < 0.5 and 1.5 < answer["end"] < 2
    best, second = answer["matches"]
    assert (best["name"], second["name"]) == (odd_name, "Ann") and best["score"] > answer["threshold"]
    assert odd_name in gaitfast("identify", run, gallery, video(BO, 2))[1]

    [answer] = json.loads(gaitfast("identify", run, gallery, video(STRANGER), "--json")[1])
    assert answer["name"] is None and len(answer["matches"]) == 2
    assert "unknown" in gaitfast("identify", run, gallery, video(STRANGER))[1]

    assert odd_name in gaitfast("gallery", "list", gallery)[1]
    assert gaitfast("gallery", "remove", gallery, odd_name)[0] == 0
    [person] = json.loads(gaitfast("gallery", "list", gallery, "--json")[1])
    assert (person["name"], person["walks"]) == ("Ann", 2)
    assert identify(run, gallery, video(BO, 2))[0].name is None


@pytest.mark.parametrize(
    ("method", "content"), [("gaitnet", "masks"), ("mvgsr", "masks"), ("mvgsr", "colour")]
)
def test_silhouettes_get_the_feature_of_their_store(method, content, trained, gallery, silhouettes):
    run, walk = trained(method, content), read_walk(silhouettes(ANN))
    enroll(run, gallery, "Ann", silhouettes(ANN))
    recogniser = WalkModel(run).recogniser
    stream = recogniser.stream()
    stream.push(walk.frames, walk.frames[:, 0])
    [enrolled] = read_walks(gallery)
    torch.testing.assert_close(torch.tensor(np.frombuffer(enrolled.feature, "<f4")), stream.feature())
    [answer] = identify(run, gallery, silhouettes(ANN), threshold=0)
    row = stream.feature()[None]
    assert answer.matches[0].score == pytest.approx(recogniser.similarity(row, row).item(), abs=1e-4)
    assert (answer.name, answer.frames, answer.false_accept_rate) == ("Ann", 40, None)


def test_a_colour_model_gets_colour_and_refuses_silhouettes(trained, gallery, video, silhouettes):
    run = trained("gaitnet", "colour")
    enroll(run, gallery, "Ann", video(ANN))
    assert identify(run, gallery, video(ANN))[0].name == "Ann"
    with pytest.raises(GaitfastError, match=r"holds silhouettes, but .* trained on colour"):
        identify(run, gallery, silhouettes(ANN))


@pytest.mark.parametrize(
    ("preprocessing", "cause"),
    [
        ({"content": "silhouette", "size": [64, 64], "alignment": 0}, "alignment is 0, not 1"),
        ({"content": "gei"}, "trained on GEIs"),
    ],
)
def test_a_model_of_other_input_is_refused(preprocessing, cause, tmp_path, gallery, silhouettes):
    run = toy.toy_run(
        "gaitnet", toy.toy_store(tmp_path / "data", preprocessing=preprocessing), tmp_path / "run"
    )
    with pytest.raises(GaitfastError, match=cause):
        enroll(run.path, gallery, "Ann", silhouettes(ANN))


def test_a_gallery_follows_its_weights_and_refuses_others(run, trained, gallery, silhouettes, tmp_path):
    enroll(run, gallery, "Ann", silhouettes(ANN))
    moved = shutil.copytree(run, tmp_path / "moved")
    assert identify(moved, gallery, silhouettes(ANN, 1))[0].name == "Ann"
    with pytest.raises(GaitfastError, match="another model"):
        identify(trained("mvgsr"), gallery, silhouettes(ANN))
    with pytest.raises(GaitfastError, match="another model"):
        enroll(trained("mvgsr"), gallery, "Bo", silhouettes(BO))


def test_a_gallery_outlives_the_next_bundled_model(gallery, silhouettes, monkeypatch):
    enroll("pretrained", gallery, "Ann", silhouettes(ANN))
    monkeypatch.setattr(bundled, "NAMES", (*bundled.NAMES, "pretrained-next"))
    enroll("pretrained", gallery, "Bo", silhouettes(BO))
    assert identify("pretrained", gallery, silhouettes(ANN))[0].name == "Ann"


def test_the_same_walk_is_enrolled_once_whatever_its_path(run, gallery, silhouettes, tmp_path):
    copy = shutil.copytree(silhouettes(ANN), tmp_path / "copy")
    first = enroll(run, gallery, "Ann", [silhouettes(ANN), copy])
    second = enroll(run, gallery, "Ann", [copy, silhouettes(ANN, 1)])
    assert (first.added, first.known, second.added, second.known) == (1, 1, 1, 1)
    assert [person.walks for person in list_people(gallery)] == [2]


@pytest.mark.parametrize("copy", [shutil.copytree, shutil.copy])
def test_one_walk_is_refused_under_a_second_name(copy, run, gallery, silhouettes, video, tmp_path):
    source = video(ANN) if copy is shutil.copy else silhouettes(ANN)
    enroll(run, gallery, "Ann", source)
    before = gallery.read_bytes()
    with pytest.raises(GaitfastError, match=r"given for 'Bo' .* already, as 'Ann'"):
        enroll(run, gallery, "Bo", [silhouettes(BO), copy(source, tmp_path / f"renamed{source.suffix}")])
    assert gallery.read_bytes() == before


def truncated(path, whole):
    path.write_bytes(whole.read_bytes()[: whole.stat().st_size // 2])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path, whole: None, "doesn't exist"),
        (truncated, "truncated"),
        (lambda path, whole: write_video(path, [backdrop()] * 30), "nobody"),
        (lambda path, whole: film(path, [Walk.of(ANN)], seconds=0.5), "too short"),
    ],
)
def test_one_bad_source_enrolls_nothing(make, cause, run, gallery, video, tmp_path):
    make(bad := tmp_path / "bad.mp4", video(ANN))
    with pytest.raises(GaitfastError, match=cause):
        enroll(run, gallery, "Ann", [video(ANN), bad])
    assert not gallery.exists()
    enroll(run, gallery, "Bo", video(BO))
    with pytest.raises(GaitfastError, match=cause):
        identify(run, gallery, bad)


@pytest.mark.parametrize(("frames", "frame_rate"), [(14, 10), (18, 40)])
def test_a_walk_needs_both_frames_and_time(frames, frame_rate, run, gallery, silhouettes):
    with pytest.raises(GaitfastError, match=f"too short to judge: {frames} usable frames"):
        enroll(run, gallery, "Ann", silhouettes(ANN, 0, frames), options=VideoOptions(frame_rate=frame_rate))


def test_several_people_at_once_need_a_track(run, gallery, tmp_path):
    pair = together(tmp_path, ANN, BO)
    with pytest.raises(GaitfastError, match=r"several people at once(.|\n)*--track(.|\n)*track 2:"):
        enroll(run, gallery, "Ann", pair)
    with pytest.raises(GaitfastError, match="two people"):
        enroll(run, gallery, "Ann", pair, tracks=[1, 2])
    with pytest.raises(GaitfastError, match="no track 3"):
        enroll(run, gallery, "Ann", pair, tracks=[3])
    with pytest.raises(GaitfastError, match="one video"):
        enroll(run, gallery, "Ann", [pair, pair], tracks=[1])
    assert not gallery.exists()
    enroll(run, gallery, "second", pair, tracks=[2])
    assert [(answer.track, answer.name) for answer in identify(run, gallery, pair)] == [
        (1, None),
        (2, "second"),
    ]


def test_walks_are_enrolled_only_if_they_are_one_persons(gallery, video, tmp_path, monkeypatch):
    monkeypatch.setattr(Calibration, "usual_score", lambda *_: 0.7)  # so that the weights matter little
    assert enroll("pretrained", gallery, "Ann", in_turn(tmp_path / "twice.mp4", ANN, ANN)).added == 2
    mixed = in_turn(tmp_path / "mixed.mp4", BO, STRANGER)
    with pytest.raises(GaitfastError, match=r"walks of different people(.|\n)*track 2:"):
        enroll("pretrained", gallery, "Bo", mixed)
    with pytest.raises(GaitfastError, match=r"1-0\.mp4 and .*2-0\.mp4 show different people"):
        enroll("pretrained", gallery, "Bo", [video(BO), video(STRANGER)])
    assert enroll("pretrained", gallery, "Bo", mixed, tracks=[1]).added == 1


def test_someone_who_is_too_briefly_in_view_to_judge_is_nobody(run, gallery, tmp_path):
    wall, times = backdrop((480, 240)), np.arange(40) / 25
    brief = pictures([Walk.of(BO, start=(0.1, 0.8), end=(-0.2, 0.8))], times, wall)
    walker = pictures([Walk.of(ANN, start=(0.9, 0.85), end=(0.55, 0.85))], times, wall)
    frames = (np.hstack([left[:, :160], right[:, 160:]]) for left, right in zip(brief, walker, strict=True))
    path = write_video(tmp_path / "a.mp4", frames)
    assert enroll(run, gallery, "Ann", path).added == 1


def test_an_annotated_video_overwrites_nothing(run, gallery, video, silhouettes, tmp_path):
    enroll(run, gallery, "Zoë $x$ 100%", video(ANN))
    identify(run, gallery, video(ANN), annotate=tmp_path / "named.mp4")
    pairs = zip(read_frames(video(ANN)), read_frames(tmp_path / "named.mp4"), strict=True)
    changed = [np.count_nonzero(abs(a.pixels.astype(int) - b.pixels) > 60) for a, b in pairs]
    assert np.median(changed) > 2000  # a box and a label
    with pytest.raises(GaitfastError, match="exists"):
        identify(run, gallery, video(ANN), annotate=video(ANN))
    with pytest.raises(GaitfastError, match="needs a video"):
        identify(run, gallery, silhouettes(ANN), annotate=tmp_path / "other.mp4")


def test_an_emptied_gallery_knows_nobody(run, gallery, silhouettes):
    enroll(run, gallery, "Ann", silhouettes(ANN))
    remove_person(gallery, "Ann")
    [answer] = identify(run, gallery, silhouettes(ANN))
    assert (answer.name, answer.matches, answer.threshold) == (None, [], None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--far 5", "between 0 and 1"),
        ("--far nan", "between 0 and 1"),
        ("--threshold nan", "from -1 to 1"),
        ("--far 0.1 --threshold 0.5", "not both"),
        ("--matches 0", "at least 1"),
    ],
)
def test_bad_options_are_refused(options, cause, gaitfast, run, gallery, silhouettes):
    enroll(run, gallery, "Ann", silhouettes(ANN))
    code, out, err = gaitfast("identify", run, gallery, silhouettes(ANN), *options.split())
    assert code == 1 and not out and cause in err


def test_identifying_makes_no_gallery(run, gallery, silhouettes):
    with pytest.raises(GaitfastError, match="doesn't exist"):
        identify(run, gallery, silhouettes(ANN))
    assert not gallery.exists()


def remuxed(source, path):
    av = pytest.importorskip("av")
    with av.open(str(source)) as original, av.open(str(path), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for packet in original.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    return path


@pytest.mark.parametrize("rate", [24, 30, Fraction(30_000, 1001), 60])
def test_a_remuxed_video_is_the_same_walk(run, rate, tmp_path):
    pytest.importorskip("av")
    copy = film(tmp_path / "walk.mp4", [Walk.of(1)], seconds=2, fps=rate)
    enroll(run, tmp_path / "gallery", "Ann", copy)
    for name in ("copy.mkv", "back.mov", "copy.ts"):
        copy = remuxed(copy, tmp_path / name)
        with pytest.raises(GaitfastError, match="already, as 'Ann'"):
            enroll(run, tmp_path / "gallery", "Bo", copy)


@pytest.mark.parametrize("suffix", [".bmp", ".tif", ".pgm", ".webp"])
def test_silhouettes_in_another_format_are_the_same_walk(run, silhouettes, suffix, tmp_path):
    enroll(run, tmp_path / "gallery", "Ann", silhouettes(1))
    (tmp_path / "copy").mkdir()
    for path in silhouettes(1).iterdir():
        Image.open(path).save(tmp_path / "copy" / f"{path.stem}{suffix}", lossless=True)
    with pytest.raises(GaitfastError, match="already, as 'Ann'"):
        enroll(run, tmp_path / "gallery", "Bo", tmp_path / "copy")
