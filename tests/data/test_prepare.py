import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gaitfast.errors import GaitfastError
from gaitfast.imaging import limits
from tests.data.trees import WALK, contents, files, labels, pack


def test_a_plain_tree_becomes_a_store(tree, prepared):
    calls = []
    store, skipped = prepared(tree, progress=lambda *call: calls.append(call))
    assert labels(store) == [("001", "nm-01", "090"), ("002", "nm-01", "090")]
    assert (store.channels, store.frames(0).shape, skipped) == (1, (12, 1, 64, 64), "")
    np.testing.assert_allclose(store.geis[1], store.masks(1).mean(0) / 255, atol=1e-6)
    assert calls == [("Preparing", 1, 2), ("Preparing", 2, 2)]


def test_worker_processes_change_nothing(tree, prepared):
    assert contents(prepared(tree, workers=2)[0]) == contents(prepared(tree)[0])


@pytest.mark.parametrize("wrapper", ["", "wrap/", "my data/步态/silhouettes/"])
@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["fyc/00_1", "hy/90_4"], [("fyc", "1", "00"), ("hy", "4", "90")]),
        (["001/fn00", "002/fb01"], [("001", "fn00", "090"), ("002", "fb01", "090")]),
        (["2/bag/side", "10/bag/side"], [("2", "bag", "side"), ("10", "bag", "side")]),
        (["a/fn00/90_1", "b/fn00/90_1"], [("a", "fn00", "90_1"), ("b", "fn00", "90_1")]),
        (["Zoe\u0308 B/[red]/0"], [("Zo\u00eb B", "[red]", "0")]),
    ],
)
def test_layouts(tmp_path, masks, save, prepared, wrapper, folders, expected):
    for folder in folders:
        save(tmp_path / "source" / f"{wrapper}{folder}", masks[:5])
    assert labels(prepared(tmp_path / "source")[0]) == expected


def test_a_stray_nested_folder_is_reported_and_unused(tmp_path, masks, save, prepared):
    for folder, length in {"039/fs00": 6, "040/fs00": 5, "040/040/fs00": 12, "040/040/fs01": 12}.items():
        save(tmp_path / "source" / folder, masks[:length])
    store, skipped = prepared(tmp_path / "source")
    assert [(walk.subject, walk.length) for walk in store.walks] == [("039", 6), ("040", 5)]
    assert "2 folders" in skipped and "040/040/fs00" in skipped
    assert "040/040/fs01" in (store.path / "skipped.txt").read_text()


def test_two_copies_of_a_walk_are_refused(tmp_path, tree, prepared):
    for copy in ("old", "new"):
        shutil.copytree(tree, tmp_path / "both" / copy)
    with pytest.raises(GaitfastError, match=f"new/{WALK} and old/{WALK}"):
        prepared(tmp_path / "both")


def test_a_source_without_walks_says_what_it_found(tmp_path, tree, prepared):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/walk.gif").write_text("RIFF")
    causes = {
        tree / "001": "(?s)nm-01/090.*Expected.*subject/condition/view",
        tmp_path / "videos": "no images.*walk.gif",
        tmp_path / "videos/walk.gif": "neither a folder",
        tmp_path / "absent": "doesn't exist",
    }
    for source, cause in causes.items():
        with pytest.raises(GaitfastError, match=cause):
            prepared(source)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tree", "videos"]


def with_palette(mask):
    image = Image.fromarray(mask // 255)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("{}.png", Image.fromarray),
        ("frame {}.PNG", lambda mask: Image.fromarray(mask // 255)),
        ("{}.png", lambda mask: Image.fromarray(mask > 0)),
        ("{}.png", lambda mask: Image.fromarray(mask).convert("RGB")),
        ("{}.png", lambda mask: Image.fromarray(mask).convert("RGBA")),
        ("{}.png", lambda mask: Image.fromarray(np.dstack([0 * mask, mask]))),
        ("{}.png", lambda mask: Image.fromarray(mask.astype(np.uint16) * 257)),
        ("{}.png", lambda mask: Image.fromarray(mask.astype(np.uint16) // 255)),
        ("{}.png", with_palette),
        ("{}.Bmp", Image.fromarray),
        ("{}.pgm", Image.fromarray),
        ("{}.JPG", Image.fromarray),
    ],
)
def test_masks_give_the_same_frames_however_they_are_saved(tmp_path, tree, masks, prepared, name, convert):
    (tmp_path / "other" / WALK).mkdir(parents=True)
    for number, mask in enumerate(masks, 1):
        convert(mask).save(tmp_path / "other" / WALK / name.format(number))
    frames, clean = (prepared(source)[0].frames(0).astype(int) for source in (tmp_path / "other", tree))
    assert np.abs(frames - clean).mean() <= (1 if name.endswith("JPG") else 0)


def test_litter_is_ignored_and_the_rest_is_summarised(tree, masks, save, prepared):
    clean = contents(prepared(tree)[0])
    for name in (".DS_Store", "._001.png", "Thumbs.db", "notes.txt", "013.png"):
        (tree / WALK / name).write_text("litter")
    save(tree / WALK, 0 * masks, "blank{}.png")
    save(tree / "003/nm-01/090", masks[:3])
    save(tree / "__MACOSX/nm-01/090", masks)
    (tree / "005/nm-01/090").mkdir(parents=True)
    (tree / "001/loop").symlink_to(tree)
    store, skipped = prepared(tree)
    assert contents(store) == clean
    assert sorted(skipped.splitlines()) == [
        f"1 file: not an image: {WALK}/notes.txt",
        "1 folder: empty: 005/nm-01/090",
        f"1 frame: not a readable image: {WALK}/013.png",
        "1 walk: fewer than 5 usable frames: 003/nm-01/090",
        f"12 frames: blank, such as {WALK}/blank1.png",
    ]
    assert len((store.path / "skipped.txt").read_text().splitlines()) == 16


def test_masks_that_are_black_on_white_give_the_same_frames(tmp_path, tree, masks, save, prepared):
    save(tmp_path / "inverted" / WALK, ~masks)
    np.testing.assert_array_equal(prepared(tmp_path / "inverted")[0].frames(0), prepared(tree)[0].frames(0))


@pytest.mark.parametrize(
    ("frames_at", "masks_at"),
    [
        (f"a/frames/{WALK}", f"a/masks/{WALK}"),
        (f"a/{WALK}/Images", f"a/{WALK}/Masks"),
        (f"a/{WALK}", f"a/{WALK}/masks"),
        (f"a/{WALK}", f"b/wrap/{WALK}"),
    ],
)
def test_frames_pair_with_masks_by_number(tmp_path, scene, save, prepared, frames_at, masks_at):
    frames, masks = scene
    painted = np.zeros_like(frames)
    painted[..., 2] = 20 * np.arange(1, 13)[:, None, None]  # red, as OpenCV writes BGR
    (save(tmp_path / frames_at, painted, "{}.bmp") / "2.bmp").unlink()
    (save(tmp_path / masks_at, masks, "cam2-{:03d}-mask.png") / "cam2-005-mask.png").unlink()
    store, skipped = prepared(tmp_path / "a", masks=tmp_path / "b" if masks_at.startswith("b") else None)
    red = 20 * np.array([1, 3, 4, 6, 7, 8, 9, 10, 11, 12])[:, None, None]
    np.testing.assert_allclose(store.frames(0)[:, 0], red * (store.masks(0) / 255), atol=1)
    assert store.channels == 3 and not store.frames(0)[:, 1:].any()
    assert "1 frame: a mask without a frame" in skipped and "1 frame: a frame without a mask" in skipped


def test_masks_that_fit_no_frames_are_refused(tmp_path, scene, tree, save, prepared):
    save(tmp_path / "frames" / WALK, scene[0][:, :150])
    with pytest.raises(GaitfastError, match=r"(?s)masks without frames.*another size"):
        prepared(tmp_path / "frames", masks=tree)


@pytest.mark.parametrize(
    "lowered",
    [
        {"MAX_WALK_FRAMES": 11},
        {"MAX_IMAGE_BYTES": 100},
        {"MAX_IMAGE_PIXELS": 100},
        {"MAX_ARCHIVE_NESTING": 1},
        {"MAX_FOLDER_NESTING": 2},
        {"MAX_EXPANSION_BYTES": 0, "MAX_MEMBER_RATIO": 0},
        {"MAX_EXPANSION_BYTES": 0, "MAX_EXPANSION_RATIO": 1},
    ],
)
def test_limits(tmp_path, tree, prepared, monkeypatch, lowered):
    inner = pack(tmp_path / "inner.tar", files(tree))
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    with pytest.raises(GaitfastError, match="past the limit"):
        prepared(pack(tmp_path / "outer.zip", [(inner.name, inner.read_bytes())]))


def test_links_special_files_and_padding_are_reported_and_never_read(tmp_path, tree, prepared):
    clean = contents(prepared(tree)[0])
    path = pack(tmp_path / "a.tar", [*files(tree), (f"{WALK}/zeros.png", bytes(2**21))])
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo(f"{WALK}/013.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tree / WALK / "001.png")
        archive.addfile(link)
    os.mkfifo(tree / WALK / "013.png")
    (tree / WALK / "014.png").symlink_to("014.png")
    for source, causes in {
        path: ["1 file: a link", "1 file: not a readable"],
        tree: ["2 files: a broken"],
    }.items():
        store, skipped = prepared(source)
        assert contents(store) == clean and all(cause in skipped for cause in causes)


def test_names_stay_text_in_terminals_and_spreadsheets(tree, masks, save, prepared):
    save(tree / "\x1b[2J/nm\n01/090", masks)
    (tree / "=1+1\t@a.txt").touch()
    store, _ = prepared(tree)
    assert (r"\x1b[2J", r"nm\n01", "090") in labels(store)
    assert (store.path / "skipped.txt").read_text() == "file\t./=1+1\\t@a.txt\tnot an image\n"


@pytest.mark.skipif("GAITFAST_TEST_DATA" not in os.environ, reason="needs GAITFAST_TEST_DATA")
class TestRealData:
    def test_casia_a(self, prepared):
        store, _ = prepared(Path(os.environ["GAITFAST_TEST_DATA"], "casia-a.tar.gz"))
        assert len(store.walks) == 240 and sum(walk.length for walk in store.walks) > 0.98 * 19_135
        for walk, gei in zip(store.walks, store.geis, strict=True):
            if walk.subject in ("nhz", "rj") and walk.view == "90":
                assert gei[2].max() > 0.8 and gei[60].max() > 0.6

    def test_casia_c(self, prepared):
        store, skipped = prepared(Path(os.environ["GAITFAST_TEST_DATA"], "casia-c.tar.gz"))
        assert len(store.walks) == 375 and "040/040/fs00" in skipped
        assert store.walks[labels(store).index(("040", "fs00", "090"))].length == 23
