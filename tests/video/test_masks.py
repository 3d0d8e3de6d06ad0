"""The user's masks, and the networks."""

import os
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from matplotlib import colormaps

from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import Shot, align_walk
from gaitfast.video import Frame, Masker, People, PeopleFollower, VideoOptions, follow_people, read_frames
from gaitfast.video.masks import make_masker, scene
from gaitfast.video.masks.background import BackgroundModel
from gaitfast.video.masks.windows import MaskerFinder
from tests.video.scenes import Walk, backdrop, pictures, write_video

pytest.importorskip("av")


@pytest.fixture(scope="module")
def clip():
    """Frames from a camera that shakes, their masks, and what `prepare` makes of the two."""
    walk = Walk.of(1)
    frames = list(pictures([walk], np.arange(40) / 25, backdrop() * 4, keep_masks=True))
    frames, masks = (
        [np.roll(image, 3 * (i // 7 % 2), 0) for i, image in enumerate(s)] for s in (frames, walk.masks)
    )
    shots = [Shot("", mask.view, frame.view) for mask, frame in zip(masks, frames, strict=True)]
    return frames, masks, align_walk(("a", "b", "c"), "", shots)[0]


def save(folder, images, name="{}.png", first=1):
    folder.mkdir()
    for number, image in enumerate(images, first):
        cv2.imwrite(str(folder / name.format(number)), image[..., ::-1] if image.ndim == 3 else image)
    return folder


def assert_as_prepared(sightings, prepared, count=40):
    sightings = list(sightings)
    assert [sighting.fault for sighting in sightings] == [None] * count
    expected = prepared.frames[[sighting.frame for sighting in sightings]]
    assert np.abs(np.array([sighting.crop for sighting in sightings], float) - expected).mean() < 2


@pytest.mark.parametrize(("name", "first"), [("{}.png", 0), ("mask_{:04}.png", 1), ("{}_cam1.png", 5)])
def test_folder_of_masks_for_a_video(tmp_path, clip, name, first):
    frames, masks, prepared = clip
    options = VideoOptions(save(tmp_path / "masks", masks, name, first))
    assert_as_prepared(follow_people(write_video(tmp_path / "a.mp4", frames), options), prepared)


def test_masks_pair_with_frames_by_number(tmp_path, clip, caplog):
    frames, masks, prepared = clip
    folder = save(tmp_path / "masks", [(mask > 127).astype(np.uint8) for mask in masks[4:]], "m{}.png", 104)
    sightings = follow_people(save(tmp_path / "frames", frames, first=100), VideoOptions(str(folder)))
    assert_as_prepared(sightings, prepared, 36)
    assert "4 of 40 frames" in caplog.text


@pytest.mark.parametrize("write", [save, write_video])
@pytest.mark.parametrize("colours", ["gray", "gray_r", "viridis"])
def test_masks_in_any_two_colours_as_a_folder_or_a_video(tmp_path, clip, write, colours):
    frames, masks, prepared = clip
    coloured = [colormaps[colours](mask, bytes=True)[..., :3] for mask in masks]
    options = VideoOptions(write(tmp_path / "m.mp4", coloured))
    assert_as_prepared(follow_people(write_video(tmp_path / "a.mp4", frames), options), prepared)


@pytest.mark.parametrize(
    "convert", [np.array, lambda mask: (mask > 127) + 1, lambda mask: mask / 255, lambda mask: mask > 127]
)
def test_pushed_masks(clip, convert):
    frames, masks, prepared = clip
    follower = PeopleFollower()
    early = [
        s for frame, mask in zip(frames, masks, strict=True) for s in follower.push(frame, mask=convert(mask))
    ]
    assert_as_prepared(early + follower.finish(), prepared)


def test_a_bright_walker_in_the_dark_keeps_one_track(clip):
    follower = PeopleFollower()
    ragged = [
        mask * (np.random.default_rng(i).random(mask.shape) > 0.02 * (i % 5))
        for i, mask in enumerate(clip[1])
    ]
    sightings = [s for mask in ragged for s in follower.push(mask, mask=mask)] + follower.finish()
    assert [(s.track, s.fault) for s in sightings] == [(1, None)] * 40


def test_masks_that_dont_fit(tmp_path, clip):
    frames, masks, _ = clip
    video = write_video(tmp_path / "a.mp4", frames[:3])
    with pytest.raises(GaitfastError, match="another size"):
        list(follow_people(video, VideoOptions(save(tmp_path / "small", [masks[0][::2]]))))
    with pytest.raises(GaitfastError, match="none of its frames has a mask"):
        list(follow_people(video, VideoOptions(save(tmp_path / "late", masks[:1], first=50))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masks": "sam"}, "detr-sam"),
        ({"masks": "maskrcnn", "background": "."}, "--background"),
        ({"weights": "."}, "--weights"),
        ({"background": "missing.png"}, "doesn't exist"),
        ({"frame_rate": 0}, "--frame-rate"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(GaitfastError, match=message):
        VideoOptions(**options)


@pytest.mark.parametrize("count", [1, 2, 7, 16])
def test_median_leaves_out_what_is_not_free(count):
    rng = np.random.default_rng(count)
    images = rng.integers(0, 256, (count, 9, 11, 3), np.uint8)
    free = rng.random((count, 9, 11)) < 0.6
    free[:4] = True
    values = np.where(free[..., None], images, np.nan)
    low, high = (np.nanquantile(values, 0.5, 0, method=method) for method in ("lower", "higher"))
    median = scene.median(list(images), list(free * np.uint8(255)))
    assert ((median == low) | (median == high)).all()


def test_a_masker_of_ones_own_gets_its_preview_and_every_frame(tmp_path, clip):
    frames, masks, prepared = clip

    class Known(Masker):
        preview_seconds = 0.4

        def preview(self, frames):
            self.previewed = len(list(frames))

        def find(self, frame):
            x, y, width, height = cv2.boundingRect(masks[frame.index] & 128)
            return People(masks[frame.index][None], np.array([[x, y, x + width, y + height]]))

    options = VideoOptions(masker := Known())
    assert_as_prepared(follow_people(write_video(tmp_path / "a.mp4", frames), options), prepared)
    assert masker.previewed == 10


def test_mask_rcnn_with_random_weights(tmp_path):
    """The wiring only: random weights find nothing that means anything."""
    detection = pytest.importorskip("torchvision.models.detection")
    model = detection.maskrcnn_resnet50_fpn(weights_backbone=None)
    with torch.no_grad():
        for layer in (model.roi_heads.box_predictor, model.roi_heads.mask_predictor, model.rpn.head):
            for parameter in layer.parameters():
                parameter.zero_()
        model.roi_heads.box_predictor.cls_score.bias[1] = 20
        model.roi_heads.mask_predictor.mask_fcn_logits.bias[1] = 20
    torch.save(model.state_dict(), tmp_path / "random.pth")
    masker = make_masker(VideoOptions("maskrcnn", weights=tmp_path / "random.pth", device="cpu"))
    masker.model.transform.min_size, masker.model.rpn._post_nms_top_n["testing"] = (240,), 8
    people = masker.find(frame := Frame(0, 0.0, (240, 320), backdrop))
    assert people.masks.shape == (len(people.boxes), 240, 320) and people.masks.dtype == np.uint8
    assert len(MaskerFinder(masker).find(frame, [])) > 0


@pytest.mark.parametrize("method", ["maskrcnn", "detr-sam"])
def test_wrong_weights_are_named(tmp_path, method):
    pytest.importorskip("transformers")
    (tmp_path / "notes.pth").write_text("not weights")
    with pytest.raises(GaitfastError, match=r"Can't load .*notes\.pth"):
        make_masker(VideoOptions(method, weights=tmp_path / "notes.pth"))


@pytest.mark.downloads
@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs vtest.avi")
def test_detr_and_sam_agree_with_the_background_model():
    pytest.importorskip("transformers")
    frames = list(islice(read_frames(Path(os.environ["GAITFAST_TEST_DATA"], "vtest.avi")), 40))
    model, network = BackgroundModel(), make_masker(VideoOptions("detr-sam"))
    model.preview(frames)
    for frame in frames[0], frames[2]:
        found, people = model.find(frame, []), network.find(frame)
        ours = np.zeros(frame.shape, bool)
        for raw in found:
            ours[raw.origin[1] :, raw.origin[0] :][: len(raw.mask), : raw.mask.shape[1]] |= raw.mask > 127
        theirs = people.masks.max(0) > 127
        assert len(people.boxes) == len(found) == 3
        assert (ours & theirs).sum() / (ours | theirs).sum() > 0.75
