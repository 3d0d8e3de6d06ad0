import cv2
import numpy as np
import pytest

from gaitfast.imaging import align, bodies


def aligned(masks):
    shots = [align.Shot(str(index), mask.view, None) for index, mask in enumerate(masks)]
    walk, skips = align.align_walk(("s", "c", "v"), "walk", shots)
    return walk and walk.frames[:, 0].astype(int), {skip.where: skip.cause for skip in skips}


def head_top(mask):
    y = mask.any(1).argmax()
    return int(np.flatnonzero(mask[y]).mean()), y


def test_the_walker_fills_the_height_and_is_centred(masks):
    frames, skips = aligned(masks)
    assert len(frames) == len(masks) and not skips
    assert frames[:, 0].any(1).all() and frames[:, -1].any(1).all()
    np.testing.assert_allclose(frames.sum(1) @ (np.arange(64) + 0.5) / frames.sum((1, 2)), 32, atol=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_specks_and_streaks_change_nothing(masks, seed):
    rng = np.random.default_rng(seed)
    noisy = masks.copy()
    for mask in noisy:
        clutter = np.zeros_like(mask)
        for height, width in [*rng.integers(1, 6, (15, 2)), (2, 200), (120, 2), (3, 40)]:
            y, x = rng.integers(0, mask.shape)
            clutter[y : y + height, x : x + width] = 255
        x, y, width, height = cv2.boundingRect(mask)
        clutter[y - 6 : y + height + 6, x - 30 : x + width + 30] = 0
        mask |= clutter
    np.testing.assert_array_equal(aligned(noisy)[0], aligned(masks)[0])


def test_a_streak_larger_than_the_walker_is_not_the_walker(masks):
    noisy = masks.copy()
    noisy[:, 2:14] = 255
    assert (noisy[:, :14] > 0).sum() > (masks > 0).sum()
    np.testing.assert_array_equal(aligned(noisy)[0], aligned(masks)[0])


@pytest.mark.parametrize("streak", ["across", "above"])
def test_a_streak_that_touches_the_walker_leaves_the_box(masks, streak):
    noisy = masks.copy()
    for mask in noisy:
        x, y = head_top(mask)
        mask[np.s_[100:102] if streak == "across" else np.s_[:y, x]] = 255
    frames, skips = aligned(noisy)
    assert not skips
    assert np.abs(frames - aligned(masks)[0])[:, :30].mean() < 1


@pytest.mark.parametrize("gap", [2, 8, 16])
def test_a_detached_head_stays_in(masks, gap):
    broken = masks.copy()
    for mask in broken:
        neck = head_top(mask)[1] + 14
        mask[neck : neck + gap] = 0
    rows = [aligned(walk)[0][:, :8].sum(2) for walk in (broken, masks)]
    np.testing.assert_allclose(*rows, atol=15)


def test_a_head_lost_for_a_moment_does_not_stretch_the_body(masks):
    clean = aligned(masks)[0]
    for index in (0, 6):
        masks[index, : head_top(masks[index])[1] + 18] = 0
    frames = aligned(masks)[0][[0, 6]]
    assert not frames[:, :8].any()
    assert np.abs(frames - clean[[0, 6]])[:, 16:].mean() < 12


def test_an_approaching_walker_keeps_one_size(masks):
    growing = [cv2.resize(masks[0], None, fx=zoom, fy=zoom) for zoom in np.geomspace(1, 3, 40)]
    frames, skips = aligned(growing)
    assert not skips
    assert np.abs(frames - frames[0]).mean((1, 2)).max() < 4


def test_frames_cut_by_the_border_and_blank_ones_are_left_out(masks):
    clean = aligned(masks)[0]
    x, _ = head_top(masks[0])
    entering = np.pad(masks[0][:, :x], ((0, 0), (240 - x, 0)))
    sinking = np.pad(masks[0][:100], ((60, 0), (0, 0)))
    blank, speck = np.zeros((2, 160, 240), np.uint8)
    speck[5:8, 5:8] = 255
    frames, skips = aligned([blank, speck, entering, sinking, *masks])
    assert skips == {"0": align.BLANK, "1": bodies.TOO_SMALL, "2": bodies.CUT, "3": bodies.CUT}
    np.testing.assert_array_equal(frames, clean)


def test_clutter_before_the_walker_arrives_is_left_out(masks):
    clutter = np.zeros_like(masks[0])
    clutter[20:35, 20:30] = 255
    np.testing.assert_array_equal(aligned([*[clutter] * 20, *masks])[0], aligned(masks)[0])


def test_tight_crops_of_any_size_align_like_whole_frames(masks):
    crops = [mask[y : y + h, x : x + w] for mask in masks for x, y, w, h in [cv2.boundingRect(mask)]]
    np.testing.assert_array_equal(aligned(crops)[0], aligned(masks)[0])


def test_a_long_walk_is_aligned_in_blocks(masks, monkeypatch):
    walk = [*masks] * 6
    whole = aligned(walk)[0]
    monkeypatch.setattr(align, "BLOCK_BYTES", 200_000)
    np.testing.assert_array_equal(aligned(walk)[0], whole)


@pytest.mark.parametrize("seed", range(20))
def test_every_frame_of_any_noise_is_kept_or_accounted_for(seed):
    rng = np.random.default_rng(seed)
    noise = []
    for _ in range(rng.integers(1, 40)):
        coarse = (rng.random(rng.integers(1, 12, 2)) < rng.random()) * np.uint8(255)
        noise.append(cv2.resize(coarse, rng.integers(1, 90, 2), interpolation=cv2.INTER_NEAREST))
    frames, skips = aligned(noise)
    if frames is None:
        assert skips.pop("walk") == align.TOO_SHORT and len(noise) - len(skips) < align.MIN_FRAMES
    else:
        assert len(frames) + len(skips) == len(noise)
