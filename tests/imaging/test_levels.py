"""Masks and GEIs in the colours that people save them in."""

import io
import os
import pickle
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from gaitfast.data import NeedsMasks, Store, prepare, read_gei, read_walk
from gaitfast.errors import GaitfastError
from gaitfast.imaging import align
from gaitfast.imaging.images import decode_mask
from gaitfast.imaging.kinds import Kind, kind_of
from gaitfast.imaging.levels import light_on_black
from gaitfast.video import read_frames
from tests.imaging.test_align import aligned


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def folder_of(folder, images, suffix=".png", **options):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        image = image if isinstance(image, Image.Image) else Image.fromarray(image)
        image.save(folder / f"{number}{suffix}", **options)
    return folder


def painted(mask, background, figure):
    share = mask[..., None] / 255 if np.ndim(figure) else mask / 255
    return np.rint(background + share * np.subtract(figure, background)).astype(np.uint8)


def mapped(name):
    return lambda mask: colormaps[name](mask, bytes=True)[..., :3]


def with_palette(mask):
    image = Image.fromarray(mask // 255)
    image.putpalette([250, 240, 10, 0, 90, 200])
    return image


def with_alpha(pixels, usual, stray):
    alpha = np.full(pixels.shape[:2], usual, np.uint8)
    alpha[3, 5] = stray
    return np.dstack([pixels, alpha])


def in_a_margin(mask):
    return np.pad(np.dstack([mapped("viridis")(mask), 0 * mask + 255]), ((20, 30), (40, 10), (0, 0)))


def error(gei, clean):
    return np.abs(gei - clean).sum() / clean.sum()


TWO_COLOURS = {
    **{name: mapped(name) for name in ("viridis", "jet", "plasma", "coolwarm", "Greys", "Blues", "tab10")},
    "16/235": lambda mask: painted(mask, 16, 235),
    "16/235 in RGB": lambda mask: painted(mask, [16] * 3, [235] * 3),
    "black on white": np.invert,
    "0/235": lambda mask: painted(mask, 0, 235),
    "0/100": lambda mask: painted(mask, 0, 100),
    "dark green on black": lambda mask: painted(mask, [0, 0, 0], [0, 128, 0]),
}
LOSSLESS = {
    "1/2": lambda mask: mask // 255 + 1,
    "16 bits": lambda mask: np.where(mask, 60_160, 4096).astype(np.uint16),
    "palette": with_palette,
    "alpha of 254": lambda mask: with_alpha(mask, 255, 254),
    "one transparent pixel": lambda mask: with_alpha(mapped("viridis")(mask), 255, 0),
    "one opaque pixel": lambda mask: with_alpha(mask, 0, 255),
    "transparent figure": lambda mask: np.dstack([0 * mask, ~mask]),
    "transparent margin": in_a_margin,
}


@pytest.mark.parametrize(
    ("name", "suffix"),
    [*((name, ".png") for name in TWO_COLOURS | LOSSLESS), *((name, ".jpg") for name in TWO_COLOURS)],
)
def test_masks_in_two_colours_are_silhouettes_also_among_blank_frames(tmp_path, masks, name, suffix):
    clean = read_walk(folder_of(tmp_path / "clean", masks))
    frames = map((TWO_COLOURS | LOSSLESS)[name], [*masks, *0 * masks, *0 * masks])
    prepare(folder_of(tmp_path / "data/1/a/0", frames, suffix).parents[2], tmp_path / "store", workers=1)
    store = Store(tmp_path / "store")
    assert store.frames(0).shape == clean.frames.shape
    assert error(store.geis[0], clean.gei) <= (0.02 if suffix == ".jpg" else 0)


def test_any_two_colours_give_the_mask_exactly(masks):
    rng = np.random.default_rng(0)
    for colours in rng.integers(1, 256, (60, 2, 3)):
        mask = masks[rng.integers(len(masks))]
        x, y, width, height = cv2.boundingRect(mask)
        for crop in (mask, mask[y : y + height, x : x + width]):
            data = encoded(painted(crop, *colours))
            assert kind_of(data) is Kind.MASK
            np.testing.assert_array_equal(light_on_black(decode_mask(data)), crop)


@pytest.mark.parametrize("name", ["viridis", "16/235", "0/100", "black on white"])
def test_soft_masks_stay_soft(tmp_path, masks, name):
    soft = [cv2.GaussianBlur(mask, (3, 3), 0) for mask in masks]
    clean = read_walk(folder_of(tmp_path / "clean", soft))
    other = read_walk(folder_of(tmp_path / "other", map(TWO_COLOURS[name], soft)))
    assert error(other.gei, clean.gei) < (0.05 if name == "viridis" else 0.005)


def keyed(mask):
    image = Image.fromarray(mask).convert("P")
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("convert", "suffix"),
    [
        *((mapped(name), ".png") for name in ("jet", "viridis", "coolwarm", "Blues_r")),
        (keyed, ".png"),
        (lambda mask: mask * np.float32(1.000001), ".tif"),
        (lambda mask: mask / np.float32(254.9999) - np.float32(1e-7), ".tif"),
    ],
)
def test_a_wide_soft_edge_keeps_its_levels(tmp_path, masks, convert, suffix):
    soft = [cv2.GaussianBlur(mask, (0, 0), 1.2) for mask in masks]
    clean = read_walk(folder_of(tmp_path / "clean", soft))
    assert error(read_walk(folder_of(tmp_path / "other", map(convert, soft), suffix)).gei, clean.gei) < 0.002


def test_a_cutout_in_plain_dark_trousers_is_no_mask(masks):
    cutout = painted(masks[0], [0, 0, 0], [250, 40, 40])
    _, y, _, height = cv2.boundingRect(masks[0])
    cutout[y + height // 2 :] = painted(masks[0], [0, 0, 0], [0, 0, 18])[y + height // 2 :]
    large = cv2.resize(cutout, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    assert kind_of(encoded(np.pad(large, ((400, 400), (400, 400), (0, 0))))) is Kind.CUTOUT


def test_masks_beside_frames_and_in_pickles(tmp_path, scene):
    frames, masks = folder_of(tmp_path / "frames", scene[0]), scene[1]
    clean = read_walk(frames, masks=folder_of(tmp_path / "clean", masks))
    other = read_walk(frames, masks=folder_of(tmp_path / "other", map(mapped("viridis"), masks)))
    np.testing.assert_array_equal(other.frames, clean.frames)
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(painted(masks, 16, 235)))
    np.testing.assert_array_equal(read_walk(tmp_path / "walk.pkl").frames[:, 0], clean.masks)


@pytest.mark.parametrize("inverted", [0, 255])
def test_a_frame_that_is_the_negative_of_its_walk_is_left_out(masks, inverted):
    frames, skips = aligned(np.array([~masks[0], *masks]) ^ np.uint8(inverted))
    assert skips == {"0": align.NOT_A_MASK}
    np.testing.assert_array_equal(frames, aligned(masks)[0])


def test_photographs_before_a_plain_wall_are_no_masks(tmp_path, scene):
    rng = np.random.default_rng(0)
    in_one_colour = (painted(scene[1], 200, 40) + rng.normal(0, 4, scene[1].shape)).astype(np.uint8)
    kinds = {
        "colour": scene[0],
        "grey": [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in scene[0]],
        "in one colour": in_one_colour,
        "dark": scene[0] // 20 + 9,
        "foggy": scene[0] // 20 + 150,
        "stray alpha": [with_alpha(frame, 255, 0) for frame in scene[0]],
    }
    for name, frames in kinds.items():
        with pytest.raises(NeedsMasks):
            read_walk(folder_of(tmp_path / name, frames))


@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs GAITFAST_TEST_DATA")
def test_real_footage_of_dark_figures_on_plain_ground_is_no_mask():
    videos = sorted(Path(os.environ["GAITFAST_TEST_DATA"], "kth").glob("*.mp4"))
    frames = (frame.pixels for video in videos for frame in islice(read_frames(video), 0, 60, 15))
    assert {kind_of(encoded(frame, "BMP")) for frame in frames} <= {Kind.PHOTOGRAPH}


@pytest.fixture
def gei(masks):
    return aligned(masks)[0].mean(0).round().astype(np.uint8)


@pytest.mark.parametrize(
    "convert",
    [
        np.invert,
        lambda gei: np.dstack([~gei] * 3),
        lambda gei: np.dstack([gei] * 3 + [(gei > 0) * np.uint8(255)]),
        lambda gei: np.dstack([np.where(gei, gei, 255), (gei > 0) * np.uint8(255)]),
        lambda gei: np.dstack([~gei, (gei > 0) * np.uint8(255)]),
        lambda gei: np.dstack([gei] * 4),
        lambda gei: np.dstack([0 * gei, gei]),
        lambda gei: np.dstack([0 * gei + 255, gei]),
        lambda gei: with_alpha(gei, 255, 254),
        lambda gei: with_alpha(~gei, 255, 0),
        lambda gei: gei.astype(np.uint16) * 257,
    ],
)
def test_a_gei_keeps_its_greys(tmp_path, gei, convert):
    (tmp_path / "gei.png").write_bytes(encoded(convert(gei)))
    np.testing.assert_allclose(read_gei(tmp_path / "gei.png"), gei / 255, atol=1e-6)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        *((mapped(name), "colour map") for name in ("viridis", "hot", "bone", "Blues")),
        (TWO_COLOURS["16/235"], "background isn't black, white or transparent"),
    ],
)
def test_a_gei_whose_greys_are_lost_is_refused(tmp_path, gei, convert, cause, format):
    (tmp_path / "gei").write_bytes(encoded(convert(gei), format))
    with pytest.raises(GaitfastError, match=cause):
        read_gei(tmp_path / "gei")
