"""From synthetic scenes to sightings, with the background model."""

import os
import tracemalloc
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import cv2
import numpy as np
import pytest

from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import Shot, align_walk
from gaitfast.video import (
    PeopleFollower,
    UnusableVideo,
    VideoOptions,
    align_video,
    follow_people,
    list_tracks,
    read_frames,
)
from gaitfast.video.sightings import AT_BORDER, MERGED, STILL
from tests.video.scenes import Walk, backdrop, film, pictures, write_video

pytest.importorskip("av")

TIMES = np.arange(60) / 25
LABELS = ("001", "nm-01", "090")
TOWARD = {"view": 0, "start": (0.5, 0.6), "end": (0.5, 0.95), "heights": (0.35, 0.85)}
ROUTES = {
    "across": {},
    "a few steps": {"start": (0.62, 0.85), "end": (0.38, 0.85)},
    "toward": TOWARD,
    "away": {"view": 180, "start": (0.5, 0.95), "end": (0.5, 0.6), "heights": (0.85, 0.35)},
    "treadmill": {"start": (0.5, 0.85), "end": (0.5, 0.85)},
    "shadow": {"shadow": 0.4},
}


def lit_wall(size=(320, 240)):
    return backdrop(size) + np.uint8(110)


def follow(tmp_path, frames, options=None, **encoding):
    return list(follow_people(write_video(tmp_path / "a.mp4", frames, **encoding), options or VideoOptions()))


def assert_aligned_as_a_store(sightings, walk, least=0.85):
    """One track, nearly all of it usable, whose masks are those that `prepare` makes of the true ones."""
    truth = align_walk(LABELS, "", [Shot("", mask.view, None) for mask in walk.masks])[0].frames[:, 0]
    usable = [sighting for sighting in sightings if sighting.fault is None]
    assert {sighting.track for sighting in sightings} == {1} and len(usable) >= 0.9 * len(truth)
    masks, truth = np.array([s.mask for s in usable]), truth[[s.frame for s in usable]]
    assert np.minimum(masks, truth).sum() / np.maximum(masks, truth).sum() > least


def people_in_tracks(sightings, walks):
    """For each track, how many of its usable boxes are centred on which of the walkers."""
    tracks = defaultdict(Counter)
    for sighting in (sighting for sighting in sightings if sighting.fault is None):
        x1, y1, x2, y2 = sighting.box
        boxes = np.array([cv2.boundingRect(walk.masks[sighting.frame]) for walk in walks])
        distances = np.hypot(*(boxes[:, :2] + boxes[:, 2:] / 2 - ((x1 + x2) / 2, (y1 + y2) / 2)).T) / (
            y2 - y1
        )
        tracks[sighting.track][tuple(np.flatnonzero(distances < 0.15).tolist())] += 1
    return list(tracks.values())


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("person", [1, 2])
def test_walker_who_is_there_from_the_first_frame(tmp_path, route, person):
    walk = Walk.of(person, **ROUTES[route])
    least = 0.8 if route == "treadmill" else 0.85  # no frame shows the wall behind a treadmill
    assert_aligned_as_a_store(follow(tmp_path, pictures([walk], TIMES, lit_wall(), True)), walk, least)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame, _: cv2.add(
            frame, np.random.default_rng(frame.sum()).normal(0, 6, frame.shape), dtype=0
        ),
        lambda frame, time: cv2.convertScaleAbs(frame, alpha=1 - 0.15 * time),
        lambda frame, time: cv2.convertScaleAbs(frame, alpha=1 + 0.15 * (time > 1), beta=10 * (time > 1)),
        lambda frame, time: cv2.convertScaleAbs(frame, alpha=1 + 0.15 * np.sin(60 * time)),
        lambda frame, time: np.uint8(
            frame * (0.9 + 0.1 * np.sin(np.arange(240) / 20 + 60 * time))[:, None, None]
        ),
    ],
    ids=["noise", "dusk", "exposure", "flicker", "bands"],
)
def test_noise_and_light(tmp_path, spoil):
    walk = Walk.of(3)
    frames = map(spoil, pictures([walk], TIMES, lit_wall(), True), TIMES)
    assert_aligned_as_a_store(follow(tmp_path, frames, crf=27), walk, 0.8)


@pytest.mark.parametrize("level", [70, 150])
def test_grey_clothes_on_grey(tmp_path, level):
    """Those of 70 look like a shadow, and those of 150 are faint beside the head and the shoes."""
    walk = Walk.of(4)
    greys = [0, level - 50, 20, *[level] * 5, 230, 0]  # by `Material`
    walk.outfit = replace(walk.outfit, colours=tuple((grey,) * 3 for grey in greys))
    wall = np.full((240, 320, 3), 135, np.uint8)
    assert_aligned_as_a_store(follow(tmp_path, pictures([walk], TIMES, wall, True)), walk)


def test_large_fast_video_is_reduced_and_thinned(tmp_path):
    walk, times = Walk.of(1, start=(0.7, 0.85), end=(0.3, 0.85)), np.arange(80) / 60
    frames = (cv2.resize(frame, (1440, 1080)) for frame in pictures([walk], times, backdrop()))
    sightings = follow(tmp_path, frames, fps=60)
    assert [s.frame for s in sightings if s.fault is None] == list(range(0, 80, 2))
    assert sightings[20].box[1::2] == pytest.approx((0.3 * 1080, 0.85 * 1080), abs=25)


def test_empty_room_clip_shows_someone_who_never_moves(tmp_path):
    path = film(tmp_path / "001-nm-01-090.avi", [Walk.of(1, pause=(0, 9))], seconds=1, codec="mpeg4")
    with pytest.raises(UnusableVideo, match="nobody was found"):
        list(follow_people(path))
    film(tmp_path / "001-bkgrd-090.avi", [], seconds=1, codec="mpeg4")
    assert {sighting.fault for sighting in follow_people(path)} == {STILL}
    cv2.imwrite(
        str(tmp_path / "other.png"),
        np.random.default_rng(0).integers(0, 256, (6, 8), np.uint8).repeat(40, 0).repeat(40, 1),
    )
    with pytest.raises(UnusableVideo, match="another view"):
        list(follow_people(path, VideoOptions(background=tmp_path / "other.png")))


@pytest.mark.parametrize(
    "move",
    [
        lambda time: (8 * time, 0, 1),
        lambda time: (90 * time, 0, 1),
        lambda time: (4 * np.sin(7 * time), 4 * np.cos(5 * time), 1),
        lambda time: (0, 5 * (time > 1.5), 1),
        lambda time: (0, 0, 1 + 0.05 * time),
    ],
    ids=["drift", "pan", "shake", "bump", "zoom"],
)
def test_moving_camera_is_followed(tmp_path, move):
    walk, wall = Walk.of(1, start=(0.78, 0.8), end=(0.48, 0.8)), backdrop((640, 280)) * 4

    def filmed(image, time):
        x, y, zoom = move(time)
        view = np.array([[zoom, 0, x - 420 * zoom + 160], [0, zoom, y - 140 * zoom + 120]], float)
        return cv2.warpAffine(image, view, (320, 240))

    frames = list(map(filmed, pictures([walk], TIMES, wall, True), TIMES))
    walk.masks = list(map(filmed, walk.masks, TIMES))
    assert_aligned_as_a_store(follow(tmp_path, frames), walk, 0.8)


def test_a_camera_that_cant_be_followed_names_the_cure(tmp_path):
    with pytest.raises(UnusableVideo, match=r"a\.mp4: the camera moves.*--masks"):
        follow(tmp_path, [backdrop(seed=seed) * 6 for seed in range(30)])
    assert "--masks" in align_video(LABELS, tmp_path / "a.mp4")[1][0].cause


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotated_video_says_so(tmp_path, turns):
    with pytest.raises(UnusableVideo, match=r"nobody was found.*rotated"):
        follow(tmp_path, (np.rot90(frame, turns) for frame in pictures([Walk.of(1)], TIMES[:30], lit_wall())))


def test_border_and_pause_stay_out(tmp_path):
    walk = Walk.of(2, start=(1.05, 0.85), end=(-0.05, 0.85), pause=(1.6, 3.2))
    sightings = follow(tmp_path, pictures([walk], np.arange(120) / 25, backdrop(), True))
    assert {s.track for s in sightings} == {1} and [s.last for s in sightings].index(True) == len(
        sightings
    ) - 1
    for sighting in sightings:
        assert (sighting.crop is None) == (sighting.mask is None) == (sighting.fault is not None)
        if (walk.masks[sighting.frame][:, [0, -1]] > 200).any():
            assert sighting.fault == AT_BORDER
        elif 1.7 < sighting.time < 3.1:
            assert sighting.fault == STILL
    assert sum(sighting.fault is None for sighting in sightings) > 45


@pytest.mark.parametrize("alike", [False, True])
@pytest.mark.parametrize("overtakes", [False, True])
def test_tracks_keep_their_person_at_a_crossing(tmp_path, alike, overtakes):
    route = (
        {"start": (0.7, 0.8), "end": (0.3, 0.8)}
        if overtakes
        else {"view": 270, "start": (0.1, 0.8), "end": (0.9, 0.8)}
    )
    walks = [Walk.of(6, **route), Walk.of(1, start=(0.92, 0.85), end=(0.08, 0.85))]
    if alike:
        walks[0].outfit = walks[1].outfit
    sightings = follow(tmp_path, pictures(walks, np.arange(100) / 25, backdrop((480, 240)), True))
    tracks = people_in_tracks(sightings, walks)
    assert all(len(track) == 1 for track in tracks) and (len(tracks) == 2 or overtakes)  # that takes too long
    totals = sum(tracks, Counter())
    assert totals.keys() == {(0,), (1,)} and min(totals.values()) > 40
    assert any(sighting.fault == MERGED for sighting in sightings)


def test_two_who_enter_as_one_blob_stay_out(tmp_path):
    walks = [
        Walk.of(1, start=(1.1, 0.82), end=(0.2, 0.82)),
        Walk.of(7, start=(1.14, 0.85), end=(0.24, 0.85), phase=0.3),
    ]
    with pytest.raises(UnusableVideo, match=MERGED):
        follow(tmp_path, pictures(walks, np.arange(80) / 25, backdrop((480, 240))))


def car(frame, time):
    x = round(20 + 60 * time)
    cv2.rectangle(frame, (x, 150), (x + 120, 190), (200, 30, 30), -1)
    cv2.rectangle(frame, (x + 25, 125), (x + 90, 150), (150, 180, 220), -1)


def post(frame, time):
    cv2.rectangle(frame, (round(20 + 90 * time), 80), (round(40 + 90 * time), 200), (200, 200, 30), -1)


def flag(frame, time):
    x = np.arange(100, 170, 5)
    y = 40 + (x - 100) / 8 * np.sin(x / 9 - 11 * time)
    cv2.fillPoly(
        frame, [np.int32([*zip(x, y, strict=True), *zip(x[::-1], y[::-1] + 45, strict=True)])], (220,) * 3
    )


def specks(frame, time):
    for centre in np.random.default_rng(round(100 * time)).integers(0, 240, (25, 2)).tolist():
        cv2.circle(frame, centre, 2, (255,) * 3, -1)


@pytest.mark.parametrize("draw", [car, post, flag, specks, lambda *_: None])
def test_things_are_nobody(tmp_path, draw):
    frames = [backdrop() for _ in TIMES]
    for frame, time in zip(frames, TIMES, strict=True):
        draw(frame, time)
    with pytest.raises(UnusableVideo, match="nobody was found"):
        follow(tmp_path, frames)


def test_walker_without_feet_in_view_is_explained(tmp_path):
    with pytest.raises(UnusableVideo, match=AT_BORDER):
        follow(tmp_path, pictures([Walk.of(1, start=(0.8, 1.1), end=(0.2, 1.1))], TIMES, backdrop()))


@pytest.mark.parametrize("seconds", [2, 5])
def test_pushed_frames_give_the_same_sightings(tmp_path, seconds):
    path = film(tmp_path / "a.mp4", [Walk.of(1)], seconds=seconds, size=(192, 144))
    follower, reused, pushed = PeopleFollower(), np.empty((144, 192, 3), np.uint8), []
    for frame in read_frames(path):
        reused[:] = frame.pixels
        pushed += follower.push(reused, frame.time)
    for ours, theirs in zip(pushed + follower.finish(), follow_people(path), strict=True):
        assert (ours.track, ours.frame, ours.box, ours.fault) == (
            theirs.track,
            theirs.frame,
            theirs.box,
            None,
        )
        assert np.array_equal(ours.crop, theirs.crop)


def test_bad_pushes_are_named():
    follower, frame = PeopleFollower(), backdrop()
    follower.push(frame[..., 0], 1.0)
    for arguments, message in [
        ((frame / 255,), "uint8"),
        ((frame, 1.0), "rise"),
        ((frame[1:], 2.0), "shape"),
    ]:
        with pytest.raises(GaitfastError, match=message):
            follower.push(*arguments)
    assert follower.finish() == []
    with pytest.raises(GaitfastError, match="finished"):
        follower.push(frame, 3.0)


def test_memory_is_flat(tmp_path):
    walks = [Walk.of(1, start=(1.2, 0.85), end=(-0.2, 0.85))]
    lap = list(pictures(walks, np.arange(100) / 25, backdrop((160, 120))))
    peaks = []
    for laps in (1, 1, 10):  # the first pays for imports
        path = write_video(tmp_path / "a.mp4", chain(*[lap] * laps))
        tracemalloc.start()
        assert sum(sighting.fault is None for sighting in follow_people(path)) > 40 * laps
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_align_video_takes_the_main_walker(tmp_path):
    far = Walk.of(2, start=(0.9, 0.25), end=(0.5, 0.25), heights=(0.2, 0.2))
    aligned, skips = align_video(LABELS, film(tmp_path / "a.mp4", [far, Walk.of(1)], seconds=2), where="a")
    assert aligned.frames.shape == (50, 3, 64, 64) and [skip.kind for skip in skips] == ["track"]
    rivals = [Walk.of(n, start=(x, 0.85), end=(x - 0.25, 0.85)) for n, x in ((1, 0.4), (2, 0.85))]
    aligned, (skip,) = align_video(LABELS, film(tmp_path / "b.mp4", rivals, seconds=2))
    assert aligned is None and "several people" in skip.cause


def test_align_video_takes_every_pass(tmp_path):
    wall, back = backdrop(), Walk.of(1, view=270, start=(0.15, 0.85), end=(0.85, 0.85))
    far = Walk.of(2, start=(0.9, 0.3), end=(0.6, 0.3), heights=(0.22, 0.22))
    passes = (chain(pictures([walk], TIMES[:40], wall), [wall] * 70) for walk in (Walk.of(1), far, back))
    aligned, skips = align_video(LABELS, write_video(tmp_path / "a.mp4", chain(*passes)))
    assert 72 <= aligned.walk.length <= 80 and [skip.kind for skip in skips].count("track") == 1


needs_data = pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs real videos")


def real_tracks(name):
    return list_tracks(Path(os.environ["GAITFAST_TEST_DATA"], name))


@needs_data
def test_real_crowd_under_flicker_and_in_the_hand():
    steady, *others = (real_tracks(f"vtest-{kind}.mp4") for kind in ("steady", "flicker", "shake"))
    assert sum(track.usable >= 15 for track in steady) >= 6
    assert {AT_BORDER, MERGED} <= {fault for track in steady for fault in track.faults}
    for tracks in others:
        assert sum(t.usable for t in tracks) == pytest.approx(sum(t.usable for t in steady), rel=0.15)


@needs_data
@pytest.mark.parametrize("name", ["person04_walking_d3", "person03_walking_d4"])
def test_real_passes_with_a_drift_and_shadows(name):
    assert sum(not track.problem for track in real_tracks(f"kth/{name}.mp4")) == 4
