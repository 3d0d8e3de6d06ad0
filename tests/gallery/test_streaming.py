import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.gallery import GaitStream, Identifier, enroll, identify
from gaitfast.gallery.file import read_walks
from gaitfast.gallery.tracks import Track, WalkModel
from gaitfast.video import Sighting, read_frames
from tests.video.scenes import Walk, backdrop, pictures, write_video


@pytest.mark.parametrize(
    ("method", "content"), [("gaitnet", "masks"), ("gaitnet", "colour"), ("mvgsr", "masks")]
)
def test_a_running_feature_ends_as_the_stores(method, content, trained, stores):
    model, store = WalkModel(trained(method, content)), stores[content]
    track = Track(1, model)
    for frame, (crop, mask) in enumerate(zip(store.frames(7), store.masks(7), strict=True)):
        track.add(Sighting(1, frame, frame / 20, (0, 0, 1, 1), crop, mask, None))
        if frame % 7 == 0:
            track.feature()  # reading must not disturb it
    torch.testing.assert_close(track.feature(), model.recogniser.features(store, [7])[0], atol=1e-4, rtol=0)


def test_pushed_frames_give_the_feature_and_the_answer_of_the_file(run, trained, tmp_path):
    pytest.importorskip("av")
    path = write_video(tmp_path / "walk.mp4", pictures([Walk.of(0)], np.arange(170) / 25, backdrop()))
    enroll(run, gallery := tmp_path / "gallery", "Ann", path)
    stream, identifier, running = GaitStream(run), Identifier(run, gallery), []
    for frame in read_frames(path):
        assert stream.push(frame.pixels, frame.time) == []
        running += [identifier.answer(track).name for track in stream.tracks]
    [track], [enrolled] = stream.finish(), read_walks(gallery)
    assert running and set(running) == {"Ann"} and not stream.tracks
    torch.testing.assert_close(track.feature(), torch.tensor(np.frombuffer(enrolled.feature, "<f4")))
    assert identifier.answer(track).name == "Ann" and track.usable == enrolled.frames
    with pytest.raises(GaitfastError, match="another model"):
        identifier.answer(Track(1, WalkModel(trained("mvgsr"))))


def test_a_finished_track_is_released(run):
    walk, wall = Walk.of(0), backdrop()
    frames = list(pictures([walk], np.arange(30) / 25, wall, keep_masks=True))
    stream, ended = GaitStream(run), []
    for frame, mask in [*zip(frames, walk.masks, strict=True), *[(wall, 0 * wall[..., 0])] * 100] * 2:
        ended += map(weakref.ref, stream.push(frame, mask=mask))
    gc.collect()
    assert [track() for track in ended] == [None, None]


def live_tensor_bytes():
    return sum(
        thing.nbytes for thing in gc.get_objects() if type(thing) is torch.Tensor and not thing.is_meta
    )


def test_memory_is_flat_on_a_video_ten_times_longer(run, tmp_path):
    """One walker who never leaves. NumPy's memory is traced; torch's is counted after the last frame."""
    pytest.importorskip("av")
    size, gallery = (160, 120), tmp_path / "gallery"
    routes = [Walk.of(0), Walk.of(0, view=270, start=(0.15, 0.85), end=(0.85, 0.85))]
    lap = [frame for walk in routes for frame in pictures([walk], np.arange(70) / 25, backdrop(size))]
    paths = [write_video(tmp_path / f"{laps}.mp4", lap * laps) for laps in (1, 10)]
    enroll(run, gallery, "Ann", paths[0])

    def measure(path):
        tensors = []

        def progress(stage, done, total):
            if done == total - 1:
                tensors.append(live_tensor_bytes())

        tracemalloc.start()
        [answer] = identify(run, gallery, path, threshold=0, progress=progress)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return answer.frames, peak, tensors[-1]

    (frames, peak, tensors), (more_frames, later_peak, later_tensors) = map(measure, paths)
    assert more_frames > 3.6 * frames
    assert later_peak < peak + 2**21 and later_tensors < tensors + 2**16  # the added crops alone are 7 MB
