import os
from fractions import Fraction

import cv2
import numpy as np
import pytest

from gaitfast.data import prepare
from gaitfast.video import UnusableVideo, read_frames
from tests.video.scenes import Walk, backdrop, film, write_video

av = pytest.importorskip("av")
decoding = pytest.importorskip("gaitfast.video.decoding")


def noise(count=30, size=(96, 64)):
    return [backdrop(size, seed) * 5 for seed in range(count)]


def assert_close(frames, expected):
    errors = [
        np.abs(frame.pixels.astype(int) - want).mean() for frame, want in zip(frames, expected, strict=True)
    ]
    assert max(errors) < 8


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.avi", "a.mkv", "Zoë: walk 1.MP4"])
def test_containers(tmp_path, name):
    frames = list(read_frames(write_video(tmp_path / name, noise(), fps=20)))
    assert_close(frames, noise())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(30) / 20)


def test_grey_video_comes_as_rgb(tmp_path):
    grey = [np.repeat(frame[..., :1], 3, 2) for frame in noise(3)]
    path = write_video(
        tmp_path / "a.mkv", grey, codec="ffv1", prepare=lambda s: setattr(s.codec_context, "pix_fmt", "gray")
    )
    assert_close(read_frames(path), grey)


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation(tmp_path, turns, mirrored):
    path = write_video(
        tmp_path / "a.mp4", noise(2), prepare=lambda s: s.set_display_rotation(90 * turns, hflip=mirrored)
    )
    upright = [np.rot90(frame, turns)[:, :: -1 if mirrored else 1] for frame in noise(2)]
    assert_close(read_frames(path), upright)
    assert next(read_frames(path)).shape == upright[0].shape[:2]


def test_pixels_become_square(tmp_path):
    def squeeze(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    assert next(read_frames(write_video(tmp_path / "a.mp4", noise(2), prepare=squeeze))).shape == (64, 128)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_times_come_from_timestamps(tmp_path, suffix):
    times = 2 + np.cumsum(np.random.default_rng(0).integers(20, 90, 30)) / 1000
    frames = read_frames(write_video(tmp_path / f"a{suffix}", noise(), times=times))
    assert [frame.time for frame in frames] == pytest.approx(times - times[0])


def test_times_rise_whatever_the_stamps():
    clock = decoding._Clock(0.1)
    times = [clock.time_of(stamp) for stamp in (None, 5.0, 5.3, 5.3, 0.0, 0.2, None)]
    assert times == pytest.approx([0, 0.1, 0.4, 0.5, 0.6, 0.8, 0.9])


def write_planes(path, planes, codec="libx264", options=None, **settings):
    """Encodes `[3, H, W]` planes as they are, whatever the settings of the encoder say of them."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, 25, options=options or {"crf": "0"})
        height, width = planes[0].shape[1:]
        for name, value in {"height": height, "width": width, "pix_fmt": "yuv444p", **settings}.items():
            setattr(stream.codec_context, name, value)
        for each in planes:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(each), "yuv444p")))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize(("colour_range", "black", "white"), [(1, 16, 235), (2, 0, 255)])
def test_ycgco_gives_its_true_colours(tmp_path, colour_range, black, white):
    red, green, blue = np.moveaxis(black + np.array(noise(2)) / 255 * (white - black), -1, 0)
    planes = green / 2 + (red + blue) / 4, green / 2 - (red + blue) / 4 + 128, (red - blue) / 2 + 128
    planes = np.stack(planes, 1).round().astype(np.uint8)
    path = write_planes(tmp_path / "a.mkv", planes, colorspace=8, color_range=colour_range)
    np.testing.assert_allclose([frame.pixels for frame in read_frames(path)], np.float32(noise(2)), atol=2)


def test_prepare_skips_a_video_that_it_cant_convert_and_says_why(tmp_path):
    (tmp_path / "videos").mkdir()
    for matrix in (3, 8, 14):

        def tag(stream, matrix=matrix):
            stream.codec_context.colorspace = matrix

        film(tmp_path / f"videos/{matrix}.mp4", [Walk.of(1)], seconds=1.5, size=(192, 144), prepare=tag)
    summary = prepare(tmp_path / "videos", tmp_path / "store", workers=1)
    assert [walk.subject for walk in summary.walks] == ["3", "8"]
    assert "colour matrix (number 14 of H.273) isn't supported: 14.mp4" in "".join(summary.skipped)


def test_a_failure_to_read_is_named_as_one(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    path = write_video(tmp_path / "a.mp4", noise(2))
    monkeypatch.setattr(type(path), "open", refuse)
    with pytest.raises(UnusableVideo, match=r"a\.mp4: it can't be read \(Permission denied"):
        next(read_frames(path))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mts", "libx264", {"x264-params": "tff=1", "flags": "+ildct", "crf": "10"}),
        ("a.mpg", "mpeg2video", {"flags": "+ildct+ilme", "qmax": "2"}),
    ],
)
def test_interlaced_video_shows_one_moment_a_frame(tmp_path, name, codec, options):
    fields = np.full((24, 3, 64, 128), 128, np.uint8)
    for moment, field in enumerate(fields):
        field[0, :, 4 * moment : 4 * moment + 12] = 230
    woven = fields[::2].copy()
    woven[:, :, 1::2] = fields[1::2, :, 1::2]
    frames = list(read_frames(write_planes(tmp_path / name, woven, codec, options, pix_fmt="yuv420p")))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)
    combing = [np.abs(np.diff(frame.pixels.astype(int), axis=0)).mean() for frame in frames]
    assert max(combing) < 0.1 * np.abs(np.diff(woven[:, 0].astype(int), axis=1)).mean()


def test_metadata_need_not_be_utf_8(tmp_path):
    path = write_video(tmp_path / "a.avi", noise(2))
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(list(read_frames(path))) == 2


def test_folder_of_frames(tmp_path, caplog):
    for number, frame in enumerate(noise(12), 1):
        cv2.imwrite(str(tmp_path / f"{number}.PNG"), frame[..., ::-1])
    for litter in ("._1.png", "Thumbs.db", "13.png"):
        (tmp_path / litter).write_bytes(b"junk")
    frames = list(read_frames(tmp_path, frame_rate=10))
    assert np.array_equal([frame.pixels for frame in frames], noise(12))
    assert frames[-1].time == 1.1 and "13.png" in caplog.text
    cv2.imwrite(str(tmp_path / "5.PNG"), noise(1, (8, 8))[0])
    with pytest.raises(UnusableVideo, match=r"differ in size.*5\.PNG"):
        list(read_frames(tmp_path))


@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("a.mp4", None),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mov", None),
        ("a.avi", None),
        ("a.mkv", None),
    ],
)
def test_truncation_is_named_before_any_frame(tmp_path, name, muxer):
    whole = write_video(tmp_path / name, noise(), container=muxer).read_bytes()
    for length in np.random.default_rng(0).integers(64, len(whole), 12):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(UnusableVideo, match="truncated"):
            next(read_frames(tmp_path / name))


def test_bytes_after_the_end_do_no_harm(tmp_path):
    path = write_video(tmp_path / "a.mp4", noise())
    path.write_bytes(path.read_bytes() + b"a camera's own trailer")
    assert len(list(read_frames(path))) == 30


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_damage_gives_frames_or_a_message(tmp_path, name):
    whole = np.fromfile(write_video(tmp_path / name, noise(5)), np.uint8)
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(40):
        damaged = whole.copy()
        damaged[rng.integers(-800, 800, 12)] = rng.integers(0, 256, 12)
        damaged.tofile(tmp_path / name)
        try:
            outcomes |= {frame.pixels.ndim for frame in read_frames(tmp_path / name)}
        except UnusableVideo as error:
            outcomes.add(name in str(error))
    assert outcomes <= {3, True}


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mkv", "aac"), ("a.wav", "pcm_s16le")])
def test_audio_only(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as file:
        stream = file.add_stream(codec, 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        sound.sample_rate = 8000
        file.mux(stream.encode(sound) + stream.encode())
    with pytest.raises(UnusableVideo, match="audio only"):
        next(read_frames(tmp_path / name))


def test_names_and_playlists_open_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.ts", noise())
    for name in ("file:a.ts", "concat:a.ts|a.ts", f"file://{tmp_path}/a.ts"):
        with pytest.raises(UnusableVideo, match="doesn't exist"):
            next(read_frames(name))
    playlists = {
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\na.ts\n#EXT-X-ENDLIST\n",
        "list.mp4": "ffconcat version 1.0\nfile a.ts\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(UnusableVideo, match="isn't a video"):
            next(read_frames(name))
    write_video(tmp_path / "b.mp4", noise(3)).rename("concat:a.ts")
    assert len(list(read_frames("concat:a.ts"))) == 3


def test_what_is_no_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe.mp4")
    for name, cause in {"empty.mp4": "is empty", "folder": "no images", "pipe.mp4": "neither a file"}.items():
        with pytest.raises(UnusableVideo, match=cause):
            next(read_frames(tmp_path / name))


@pytest.mark.parametrize(("limit", "value"), [("decoding.MAX_VIDEO_FRAMES", 20), ("options.MAX_SIDE", 90)])
def test_limits_refuse_at_once(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(f"gaitfast.video.{limit}", value)
    with pytest.raises(UnusableVideo, match="past the limit"):
        next(read_frames(write_video(tmp_path / "a.mkv", noise())))
