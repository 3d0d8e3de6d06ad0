import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from gaitfast.data import read_walk
from gaitfast.imaging.images import decode_frame, decode_mask
from gaitfast.imaging.skips import UnusableFrame
from gaitfast.ops.native import native


def grey_png(rows, height, width):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    stream = zlib.compress(rows)
    header = chunk(b"IHDR", struct.pack(">II5B", width, height, 8, 0, 0, 0, 0))
    data = chunk(b"IDAT", stream[:5]) + chunk(b"IDAT", stream[5:])
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"tEXt", b"IDAT\0IEND") + data + chunk(b"IEND", b"")


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize("density", [0.01, 0.1, 1])
def test_grey_pngs_decode_as_in_pillow_with_every_filter(density):
    rng = np.random.default_rng(0)
    for _ in range(100):
        height, width = rng.integers(1, 70, 2)
        rows = rng.integers(0, 256, (height, width + 1), np.uint8) * (
            rng.random((height, width + 1)) < density
        )
        rows[:, 0] = rng.integers(0, 5, height)
        data = grey_png(rows.tobytes(), height, width)
        np.testing.assert_array_equal(decode_mask(data), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("rows", "height", "width"),
    [(b"\5\0", 1, 1), (b"\0\0", 2, 1), (b"\0" * 99, 1, 1), (b"", 0, 5), (b"\0", 1, 0), (b"", 0, 2**32 - 1)],
)
def test_a_png_whose_rows_belie_its_header_is_unusable(rows, height, width):
    with pytest.raises(UnusableFrame):
        decode_mask(grey_png(rows, height, width))


def test_a_damaged_png_is_refused_or_read_right(masks):
    rng = np.random.default_rng(0)
    clean = saved(Image.fromarray(masks[0]), "PNG")
    refused = 0
    for position in range(len(clean)):
        data = bytearray(clean)
        data[position] ^= 1 << rng.integers(8)
        try:
            np.testing.assert_array_equal(decode_mask(bytes(data)), masks[0])
        except UnusableFrame:
            refused += 1
    assert refused > len(clean) * 0.8


@pytest.mark.parametrize("decode", [decode_mask, decode_frame])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP"])
def test_a_file_cut_short_is_unusable(masks, decode, format):
    data = saved(Image.fromarray(masks[0]), format)
    for length in (0, 3, 20, len(data) // 2):
        with pytest.raises(UnusableFrame, match="readable"):
            decode(data[:length])


def test_a_huge_image_is_refused_from_its_header(masks):
    jpeg = saved(Image.fromarray(masks[0]), "JPEG")
    huge = jpeg.replace(struct.pack(">HH", *masks[0].shape), struct.pack(">HH", 30_000, 30_000), 1)
    tiff = saved(Image.fromarray(masks[0]), "TIFF")
    for side in masks[0].shape:
        tiff = tiff.replace(struct.pack("<HII", 4, 1, side), struct.pack("<HII", 4, 1, 9000))
    for data in (huge, tiff, grey_png(b"", 30_000, 30_000)):
        with pytest.raises(UnusableFrame, match="limit"):
            decode_mask(data)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_frames_and_masks_are_turned_upright_alike(masks, format, mode):
    image = Image.fromarray(masks[0]).convert(mode[:3] if format == "JPEG" else mode)
    for orientation in range(1, 9):
        image.getexif()[0x0112] = orientation
        data = saved(image, format, exif=image.getexif(), lossless=True)
        upright = np.array(ImageOps.exif_transpose(image).convert("L")) > 127
        np.testing.assert_array_equal(decode_mask(data) > 127, upright)
        np.testing.assert_array_equal(decode_frame(data)[..., 1] > 127, upright)


@pytest.mark.parametrize(
    ("suffix", "convert", "options"),
    [
        (".webp", np.copy, {"lossless": True}),
        (".webp", lambda mask: np.dstack([0 * mask] * 3 + [mask]), {}),
        (".TIFF", np.copy, {"compression": "tiff_lzw"}),
        (".tif", lambda mask: mask > 0, {"compression": "group4"}),
        (".tif", lambda mask: mask.astype(np.uint16) * 257, {}),
        (".tif", lambda mask: mask.astype(np.int32) // 255, {}),
        (".tif", lambda mask: mask.astype(np.float32) / 255, {}),
        (".tif", lambda mask: np.dstack([0 * mask, mask]), {}),
    ],
)
def test_tiff_and_webp_give_what_png_does(tmp_path, masks, suffix, convert, options):
    for folder in ("png", "other"):
        (tmp_path / folder).mkdir()
    for number, mask in enumerate(masks):
        Image.fromarray(mask).save(tmp_path / f"png/{number}.png")
        Image.fromarray(convert(mask)).save(tmp_path / f"other/{number}{suffix}", **options)
    np.testing.assert_array_equal(read_walk(tmp_path / "other").frames, read_walk(tmp_path / "png").frames)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_a_file_of_several_frames_never_passes_for_its_first(masks, format):
    first, *others = map(Image.fromarray, masks)
    with pytest.raises(UnusableFrame, match="several pages"):
        decode_mask(saved(first, format, save_all=True, append_images=others))


def test_a_cameras_preview_is_no_second_frame(masks):
    image, preview = Image.fromarray(masks[0]), Image.fromarray(masks[0, ::4, ::4])
    for format, options in {"MPO": {}, "TIFF": {"tiffinfo": {254: 1}}}.items():
        data = saved(image.copy(), format, save_all=True, append_images=[preview.copy()], **options)
        np.testing.assert_array_equal(decode_mask(data) > 127, masks[0] > 127)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_damaged_tags_give_pixels_or_a_cause(masks, format):
    rng, exif = np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    whole = np.frombuffer(saved(Image.fromarray(masks[0, ::8, ::8]), format, exif=exif), np.uint8)
    outcomes = set()
    for _ in range(300):
        damaged = whole.copy()
        damaged[rng.integers(-40, min(140, len(whole)), 2)] = rng.choice([0, 1, 2, 3, 5, 11, 255], 2)
        try:
            outcomes.add(decode_mask(damaged.tobytes()).dtype.name)
        except UnusableFrame:
            outcomes.add("refused")
    assert outcomes == {"uint8", "refused"}


@pytest.mark.parametrize("density", [0.002, 0.4, 0.6, 0.97])
def test_runs_and_bounds_agree_with_opencv(density):
    rng = np.random.default_rng(0)
    for _ in range(50):
        shape = rng.integers(1, 50, 2)
        mask = rng.integers(100, 256, shape, np.uint8) * (rng.random(shape) < density)
        count, expected = cv2.connectedComponents((mask >= 128).astype(np.uint8))
        labels = np.zeros_like(expected)
        for y, x1, x2, blob in native.label_runs(mask):
            labels[y, x1:x2] = blob + 1
        assert np.array_equal(labels > 0, expected > 0) and labels.max() == count - 1
        assert len(set(zip(labels[labels > 0], expected[labels > 0], strict=True))) == count - 1

        x1, y1, x2, y2, peak = native.find_bounds(mask)
        assert peak == mask.max()
        assert peak == 0 or (x1, y1, x2 - x1, y2 - y1) == cv2.boundingRect(mask)
