"""Frames a second from a video file to crops, and on to gait features."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from gaitfast.gallery.tracks import OpenTracks, WalkModel
from gaitfast.video import follow_people
from gaitfast.video.frames import count_frames
from tests.video.scenes import Walk, backdrop, pictures, write_video

ROUNDS = 3


def phone_clip(path: Path) -> Path:
    """Ten seconds of one synthetic walker at 1080×1920, stored on its side as phones store it."""
    walk = Walk.of(1, start=(0.8, 0.85), end=(0.2, 0.85), heights=(0.4, 0.4))
    small = pictures([walk], np.arange(300) / 30, backdrop((270, 480)))
    frames = (cv2.resize(cv2.rotate(frame, cv2.ROTATE_90_COUNTERCLOCKWISE), (1920, 1080)) for frame in small)
    return write_video(path, frames, fps=30, prepare=lambda stream: stream.set_display_rotation(-90))


def timed(work: Callable[[], int], frames: int) -> str:
    """A line on the speed of the median round."""
    rounds = []
    for _ in range(ROUNDS):
        wall, cpu = time.perf_counter(), time.process_time()
        count = work()
        rounds.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = sorted(rounds)[ROUNDS // 2]
    return f"{count:,}, at {frames / wall:.0f} frames a second; {1e3 * cpu / frames:.1f} ms of CPU a frame"


@pytest.mark.parametrize("name", ["vtest.avi", "phone.mp4"])
def test_video(name: str, tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    if name == "vtest.avi" and "GAITFAST_TEST_DATA" not in os.environ:
        pytest.skip("needs GAITFAST_TEST_DATA")
    path = (
        Path(os.environ["GAITFAST_TEST_DATA"], name) if name == "vtest.avi" else phone_clip(tmp_path / name)
    )

    model = WalkModel("pretrained", "cpu")

    def crops() -> int:
        return sum(sighting.fault is None for sighting in follow_people(path))

    def features() -> int:
        return len(
            [track.feature() for track in OpenTracks(model).follow(follow_people(path)) if track.usable]
        )

    to_crops, to_features = (timed(work, count_frames(path)) for work in (crops, features))
    with capsys.disabled():
        print(f"\n{name}, {torch.get_num_threads()} threads\n  crops: {to_crops}")
        print(f"  features: {to_features}")
