"""Each public data set's layout, on a generated tree with known labels."""

import os
import pickle
from pathlib import Path

import cv2
import numpy as np
import pytest

from gaitfast.data import NeedsMasks, Store, prepare, read_gei, read_image, read_walk
from gaitfast.errors import GaitfastError
from tests.data.trees import WALK, contents, files, labels, pack


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else cv2.imencode(path.suffix.lower(), data)[1])
    return path


def test_casia_b_silhouettes_with_missing_walks(tmp_path, masks, save, prepared, either):
    for walk in ("001/bg-01/000", "001/nm-01/090", "002/cl-02/180"):
        save(tmp_path / "source" / walk, masks, walk.replace("/", "-") + "-{:03d}.png")
    (tmp_path / "source/005/nm-01/090").mkdir(parents=True)
    store, _ = prepared(either(tmp_path / "source"))
    assert labels(store) == [("001", "bg-01", "000"), ("001", "nm-01", "090"), ("002", "cl-02", "180")]
    assert store.preprocessing["content"] == "silhouette"


def test_ou_mvlp(tmp_path, masks, save, prepared, either):
    for walk in ("Silhouette_000-00/00001", "Silhouette_270-01/00001", "Silhouette_000-00/10307"):
        save(tmp_path / "source" / walk, masks, "{:04d}.png")
    store, skipped = prepared(either(tmp_path / "source"))
    assert labels(store) == [("00001", "00", "000"), ("00001", "01", "270"), ("10307", "00", "000")]
    assert not skipped


def test_fvg_frames_with_masks_give_colour_or_silhouettes(tmp_path, scene, tree, save, prepared, either):
    for walk in ("session1/001_02", "session3/001_01", "session2/148_12"):
        save(tmp_path / "source/frames" / walk, scene[0])
        save(tmp_path / "source/masks" / walk, scene[1])
    source = either(tmp_path / "source")
    colour, silhouettes = prepared(source)[0], prepared(source, content="silhouette")[0]
    assert labels(colour) == [("001", "s1-02", "000"), ("001", "s3-01", "000"), ("148", "s2-12", "000")]
    assert (colour.channels, colour.preprocessing["content"]) == (3, "masked-rgb")
    assert silhouettes.preprocessing == prepared(tree)[0].preprocessing
    np.testing.assert_array_equal(silhouettes.frames(0)[:, 0], colour.masks(0))


@pytest.mark.parametrize("name", ["{}.png", "{}.jpg"])
def test_colour_cut_out_on_black_is_its_own_mask(tmp_path, scene, tree, save, prepared, name):
    save(tmp_path / "cutouts" / WALK, scene[0] * (scene[1] > 0)[..., None], name)
    store, clean = prepared(tmp_path / "cutouts")[0], prepared(tree)[0]
    assert store.preprocessing["content"] == "masked-rgb"
    assert np.abs(store.geis[0] - clean.geis[0]).mean() <= (0.03 if name.endswith("jpg") else 0)


def test_a_red_mask_saved_as_jpeg_is_still_a_mask(tmp_path, masks, save, prepared):
    save(tmp_path / "red" / WALK, masks[..., None] * np.uint8([0, 0, 1]), "{}.jpg")
    assert prepared(tmp_path / "red")[0].preprocessing["content"] == "silhouette"


def test_a_content_that_the_source_lacks_is_refused(tree, prepared):
    with pytest.raises(GaitfastError, match="silhouettes, not of colour frames"):
        prepared(tree, content="masked-rgb")


def test_stray_files_of_other_formats_are_reported_and_unused(tree, masks, prepared):
    clean = contents(prepared(tree)[0])
    strays = {"demo.mp4": b"", "notes.csv": b"a,b", "1/2/3/4.pkl": b"", "gei/001-nm-01-090.png": masks[0]}
    for name, data in strays.items():
        write(tree / name, data)
    store, skipped = prepared(tree)
    assert contents(store) == clean and "3 files: out of place" in skipped and "1 folder: out of" in skipped


def test_geis(tmp_path, tree, prepared, either):
    gei = prepared(tree)[0].geis[0]
    large = cv2.resize(np.rint(255 * gei).astype(np.uint8), (240, 240), interpolation=cv2.INTER_NEAREST_EXACT)
    for name in ("001/nm-01/001-nm-01-090.png", "001/nm-01/001-nm-01-108.PNG", "002/bg-02/002-bg-02-000.bmp"):
        write(tmp_path / "source" / name, large)
    write(tmp_path / "source/002/bg-02/002-bg-02-018.png", b"broken")
    store, skipped = prepared(either(tmp_path / "source"))
    assert labels(store) == [("001", "nm-01", "090"), ("001", "nm-01", "108"), ("002", "bg-02", "000")]
    assert (store.preprocessing["content"], store.frames(0).shape) == ("gei", (0, 1, 64, 64))
    assert np.abs(store.geis - gei).mean() < 0.003 and "1 file: not a readable image" in skipped
    np.testing.assert_array_equal(read_gei(tmp_path / "source/001/nm-01/001-nm-01-090.png"), store.geis[0])


@pytest.mark.parametrize("width", [44, 64, 100])
def test_a_gei_keeps_its_proportions(tmp_path, width):
    image = np.zeros((64, width), np.uint8)
    image[:, width // 2 - 5 : width // 2 + 5] = 255
    gei = read_gei(write(tmp_path / "gei.png", image.repeat(2, 0).repeat(2, 1)))
    assert np.flatnonzero(gei.mean(0)).tolist() == list(range(27, 37)) and gei.max() == 1


def test_cmu_faces_are_read_at_their_largest_size(tmp_path, prepared, either):
    sizes = {"": (120, 128), "_2": (60, 64), "_4": (30, 32)}
    faces = {"an2i_left_angry_open": ["", "_2", "_4"], "an2i_up_sad_sunglasses": ["_2", "_4"]}
    for stem, suffixes in faces.items():
        for suffix in suffixes:
            shade = 200 - 50 * list(sizes).index(suffix)
            write(
                tmp_path / f"source/cmu/faces/an2i/{stem}{suffix}.pgm",
                np.full(sizes[suffix], shade, np.uint8),
            )
    write(tmp_path / "source/cmu/faces/an2i/an2i_left_sad_open.bad", b"P5")
    store, skipped = prepared(either(tmp_path / "source"))
    assert labels(store) == [("an2i", "angry-open", "left"), ("an2i", "sad-sunglasses", "up")]
    assert (store.preprocessing["content"], store.frames(0).shape) == ("image", (1, 1, 64, 64))
    assert (store.frames(0) == 200).all() and (store.frames(1) == 150).all() and ".bad" in skipped
    np.testing.assert_allclose(store.geis[0], 200 / 255)


def test_a_pgm_states_its_own_white_in_binary_as_in_text(tmp_path):
    for name, data in {"binary": b"P5 1 1 100\n\x14", "text": b"P2\n# note\n1 1\n100\n20\n"}.items():
        assert (read_image(write(tmp_path / f"{name}.pgm", data), 1) == 51).all()


@pytest.mark.parametrize(("bgr", "expected"), [((10, 20, 30), [30, 20, 10]), ((9, 9, 9), [9])])
def test_multi_pie(tmp_path, prepared, either, bgr, expected):
    for name in ("session01/001/01/05_1/001_01_01_051_07.png", "002_02_01_200_00_crop_128.png"):
        path = write(tmp_path / "source" / name, np.full((48, 64, 3), bgr, np.uint8))
    store, _ = prepared(either(tmp_path / "source"))
    assert labels(store) == [("001", "01-01-07", "051"), ("002", "02-01-00", "200")]
    assert store.frames(0)[0, :, 5, 5].tolist() == expected
    np.testing.assert_array_equal(read_image(path, store.channels), store.frames(1)[0])


@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs GAITFAST_TEST_DATA")
def test_the_real_cmu_faces(prepared):
    store, skipped = prepared(Path(os.environ["GAITFAST_TEST_DATA"], "cmu-faces.tar.gz"))
    assert (len(store.walks), store.channels, skipped) == (624, 1, "")
    assert {walk.view for walk in store.walks} == {"left", "right", "straight", "up"}


class TestOpenGait:
    @pytest.fixture
    def pickled(self, tmp_path, prepared):
        def pickled(arrays, source=lambda folder: folder, **options):
            for name, array in arrays.items():
                write(tmp_path / "pickles" / WALK / name, pickle.dumps(array))
            return prepared(source(tmp_path / "pickles"), **options)[0]

        return pickled

    @pytest.mark.parametrize("convert", [np.copy, lambda m: m > 0, lambda m: m / 255, lambda m: m[:, None]])
    def test_silhouettes_give_what_their_images_do(self, tree, masks, prepared, pickled, either, convert):
        store = pickled({"090.pkl": convert(masks), "090-ratios.pkl": [0.4]}, either)
        assert labels(store) == [("001", "nm-01", "090")]
        np.testing.assert_array_equal(store.frames(0), prepared(tree)[0].frames(0))

    @pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
    @pytest.mark.parametrize("colours", [[(68, 1, 84), (253, 231, 36)], [(0, 0, 0), (255, 255, 255)]])
    def test_masks_in_two_colours_are_masks(self, tree, scene, prepared, pickled, colours, axes):
        painted = np.uint8(colours)[scene[1] // 255].transpose(axes)
        store = pickled({"090.pkl": np.concatenate([0 * painted[:1], painted])})
        assert store.preprocessing["content"] == "silhouette"
        np.testing.assert_array_equal(store.frames(0), prepared(tree)[0].frames(0))
        store = pickled({"090.pkl": painted, "090-frames.pkl": scene[0]})
        assert store.preprocessing["content"] == "masked-rgb"
        np.testing.assert_array_equal(store.masks(0), prepared(tree)[0].masks(0))

    def test_crops_that_are_aligned_already_keep_every_frame(self, tree, prepared, pickled):
        aligned = prepared(tree)[0]
        store = pickled({"090.pkl": aligned.masks(0)[:, :, 10:54].copy()})
        assert store.walks[0].length == 12 and np.abs(store.geis[0] - aligned.geis[0]).mean() < 0.02

    def test_colour_is_masked_by_the_silhouettes_beside_it(self, scene, pickled):
        arrays = {"090-aligned-rgbs.pkl": scene[0].transpose(0, 3, 1, 2), "090-aligned-sils.pkl": scene[1]}
        store = pickled(arrays)
        assert store.preprocessing["content"] == "masked-rgb" and not store.frames(0)[..., :8].any()
        np.testing.assert_array_equal(pickled({}, content="silhouette").masks(0), store.masks(0))

    def test_colour_on_black_is_its_own_mask(self, scene, tree, prepared, pickled):
        colour = np.maximum(scene[0], 1) * (scene[1] > 0)[..., None]
        store = pickled({"090-aligned-rgbs.pkl": colour.transpose(0, 3, 1, 2)})
        np.testing.assert_array_equal(store.masks(0), prepared(tree)[0].masks(0))

    @pytest.fixture
    def crops(self, scene):
        """Boxes around the walker, stretched to squares: colour, masks, and the boxes' height and width."""
        centres = np.linspace(150, 90, 12).astype(int)
        boxes = [(n, slice(35, 155), slice(x - 40, x + 40)) for n, x in enumerate(centres)]
        colour, masks = (np.array([cv2.resize(each[box], (128, 128)) for box in boxes]) for each in scene)
        return colour, masks, np.tile([120, 80], (12, 1))

    def test_casia_b_star_and_ccpg_give_colour_in_its_true_proportions(self, tree, crops, prepared, pickled):
        colour, masks, boxes = crops
        clean = prepared(tree)[0]
        aligned = clean.masks(0)[:7, :, 10:54].copy()
        arrays = {"aligned-sils": aligned, "rgbs": colour.transpose(0, 3, 1, 2), "sils": masks}
        arrays["ratios"] = boxes[:, 1] / boxes[:, 0]
        store = pickled({f"090-{name}.pkl": array for name, array in arrays.items()})
        assert store.preprocessing["content"] == "masked-rgb"
        assert np.abs(store.geis[0] - clean.geis[0]).mean() < 0.01
        assert pickled({}, content="silhouette").walks[0].length == len(aligned)

    def test_sustech1k_gives_the_cameras_frames(self, tmp_path, tree, crops, prepared, pickled, either):
        colour, masks, boxes = crops
        lidar = {
            "LiDAR-PCDs_depths": np.stack([0 * masks, masks, 0 * masks], 1),
            "LiDAR-PCDs_sils": masks[:, ::-1],
        }
        with pytest.raises(
            GaitfastError, match=r"(?s)from a camera.*--include '00-\*-LiDAR-PCDs_depths.pkl'"
        ):
            pickled({f"{n:02d}-090-{name}.pkl": array for n, (name, array) in enumerate(lidar.items())})
        camera = {"Ratios-HW": boxes, "RGB_raw": colour, "Sils_aligned": masks[:, :, ::-1], "Sils_raw": masks}
        for number, (name, array) in enumerate(camera.items(), 4):
            write(tmp_path / f"pickles/{WALK}/{number:02d}-090-Camera-{name}.pkl", pickle.dumps(array))
            write(
                tmp_path / f"pickles/{WALK}/{number + 8}-sync-090-Camera-{name}.pkl", pickle.dumps(array[:6])
            )
        summary = prepare(either(tmp_path / "pickles"), tmp_path / "store", workers=1)
        store = Store(tmp_path / "store")
        assert "05-090-Camera-RGB_raw.pkl with 07-090-Camera-Sils_raw.pkl" in summary.used[1]
        assert store.walks[0].length == 12 and store.frames(0)[:, 0].any()
        assert np.abs(store.geis[0] - prepared(tree)[0].geis[0]).mean() < 0.01
        assert not pickled({}, either, include="*depths.pkl").frames(0)[:, 0].any()

    def test_pickles_of_one_kind_are_a_choice(self, masks, pickled, either):
        with pytest.raises(GaitfastError, match=r"(?s)--include '\*-new.pkl'.*--include '\*-old.pkl'"):
            pickled({"090-new.pkl": masks, "090-old.pkl": masks[:6]}, either)
        assert pickled({}, either, include="*-old.pkl").walks[0].length == 6

    def test_colour_with_its_background_is_only_scaled(self, pickled):
        colour = np.broadcast_to(np.uint8([10, 20, 30])[:, None, None], (6, 3, 128, 64))
        store = pickled({"090-aligned-rgbs.pkl": colour})
        assert store.preprocessing["content"] == "rgb" and store.frames(0).shape == (6, 3, 64, 64)
        np.testing.assert_array_equal(store.frames(0)[..., 16:48], colour[:, :, :64, :32])

    @pytest.mark.parametrize(
        ("array", "cause"),
        [
            ({"not": "an array"}, "one NumPy array"),
            (np.zeros((9, 17, 3)), "neither silhouettes"),
            (np.zeros((0, 64, 64)), "fewer than 5"),
            (np.full((9, 64, 64), np.nan), "outside 0 to 255"),
            (np.zeros((50_001, 12, 12), np.uint8), "past the limit"),
        ],
    )
    def test_what_is_not_a_walk_is_named(self, pickled, array, cause):
        with pytest.raises(GaitfastError, match=f"{cause}.*{WALK}"):
            pickled({"090.pkl": array})


class TestOneWalk:
    def test_it_is_aligned_as_in_a_store(self, tmp_path, tree, masks, prepared):
        expected = prepared(tree)[0]
        archive = pack(tmp_path / "walk.zip", files(tree / WALK))
        for source in (tree / WALK, tree / "001", archive, write(tmp_path / "w.pkl", pickle.dumps(masks))):
            walk = read_walk(source)
            np.testing.assert_array_equal(walk.frames, expected.frames(0))
            np.testing.assert_array_equal(walk.gei, expected.geis[0])

    def test_frames_with_masks_give_either_kind(self, tmp_path, scene, tree, save):
        folder = save(tmp_path / "walk", scene[0])
        with pytest.raises(NeedsMasks):
            read_walk(folder)
        colour = read_walk(folder, masks=tree / WALK)
        save(folder / "masks", scene[1])
        np.testing.assert_array_equal(read_walk(folder, colour=True).frames, colour.frames)
        np.testing.assert_array_equal(read_walk(folder, colour=False).frames[:, 0], colour.masks)

    def test_refusals_name_the_cause(self, tmp_path, tree, masks, save):
        (tmp_path / "empty").mkdir()
        causes = {
            tree: "more than one walk",
            tree / WALK / "001.png": "single image",
            tmp_path / "empty": "no images",
            save(tmp_path / "short", masks[:3]): "fewer than 5",
            write(tmp_path / "walk.MOV", b""): "is a video",
        }
        for source, cause in causes.items():
            with pytest.raises(GaitfastError, match=cause):
                read_walk(source)
        with pytest.raises(GaitfastError, match="holds silhouettes, not colour"):
            read_walk(tree / WALK, colour=True)
