import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from gaitfast.data import AlignedWalk, Store, Walk
from gaitfast.data.writer import Part, staged, write_index
from gaitfast.errors import GaitfastError

FILES = ["store.json", "frames.bin", "masks.bin", "geis.bin"]


def random_walks(lengths=(3, 5), channels=3, masks=True):
    rng = np.random.default_rng(0)
    return [
        AlignedWalk(
            Walk(f"00{number}", "步行", "090", length),
            rng.integers(0, 256, (length, channels, 64, 64), np.uint8),
            rng.integers(0, 256, (length, 64, 64), np.uint8) if masks else None,
            rng.random((64, 64), np.float32),
        )
        for number, length in enumerate(lengths)
    ]


def fill(folder, walks):
    with Part(folder) as part:
        part.discard()
        for aligned in walks:
            part.add(0, (aligned, []))
    write_index(part, {"note": 1})


def write(path, walks):
    with staged(path) as folder:
        fill(folder, walks)
    return path


def read_everything(path):
    store = Store(path)
    return store.geis, [(store.frames(i), store.masks(i)) for i in range(len(store.walks))]


@pytest.mark.parametrize("lengths", [(3, 5), (2, 0, 1), (0, 0)])
@pytest.mark.parametrize(("channels", "masks"), [(3, True), (1, True), (1, False)])
def test_a_store_returns_what_was_written(tmp_path, lengths, channels, masks):
    walks = random_walks(lengths, channels, masks)
    store = Store(write(tmp_path / "a" / "store", walks))
    assert (store.channels, store.size, store.preprocessing) == (channels, (64, 64), {"note": 1})
    assert store.walks == [aligned.walk for aligned in walks]
    for index, aligned in enumerate(walks):
        np.testing.assert_array_equal(store.frames(index), aligned.frames)
        np.testing.assert_array_equal(store.masks(index), aligned.masks if masks else aligned.frames[:, 0])
        np.testing.assert_array_equal(store.geis[index], aligned.gei)
    np.testing.assert_array_equal(store.frames(-1), walks[-1].frames)


def test_a_store_stands_for_its_path(tmp_path):
    store = Store(write(tmp_path / "store", random_walks()))
    assert Path(store) == store.path and Store(store).walks == store.walks


def test_a_worker_process_gets_the_path_and_not_the_frames(tmp_path):
    store = Store(write(tmp_path / "store", random_walks()))
    sent = pickle.dumps(store)
    assert len(sent) < 1000
    assert pickle.loads(sent).walks == store.walks


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["truncate", "flip", "remove"])
def test_damage_to_any_file_is_refused(tmp_path, name, damage):
    file = write(tmp_path / "store", random_walks()) / name
    data = bytearray(file.read_bytes())
    data[-100] ^= 1
    file.unlink()
    if damage != "remove":
        file.write_bytes(data[:-200] if damage == "truncate" else data)
    with pytest.raises(GaitfastError, match=name):
        read_everything(tmp_path / "store")


def test_a_store_of_version_1_opens(tmp_path):
    """Never regenerate the fixture: it stands for the stores that users already have."""
    shutil.unpack_archive(Path(__file__).with_name("store-version-1.zip"), tmp_path)
    store = Store(tmp_path)
    assert store.walks == [Walk("001", "nm-01", "090", 2), Walk("Zoë", "bg-01", "000", 1)]
    assert store.preprocessing == {"content": "masked-rgb", "size": [64, 64], "alignment": 1}
    ramp = np.tile(np.arange(64), (64, 1))
    np.testing.assert_array_equal(store.frames(1), [[ramp + 1, ramp + 2, ramp + 3]])
    np.testing.assert_array_equal(store.masks(0), [ramp.T, ramp.T])
    np.testing.assert_array_equal(store.geis, [ramp / 64, ramp / 128])


def test_a_newer_store_is_refused(tmp_path):
    file = write(tmp_path / "store", random_walks()) / "store.json"
    file.write_text(json.dumps({"format": "gaitfast-store", "version": 2}))
    with pytest.raises(GaitfastError, match="Upgrade"):
        Store(tmp_path / "store")


def test_an_existing_destination_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for destination in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(GaitfastError, match="already exists"):
            write(destination, random_walks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_empty_folder_is_a_fine_destination(tmp_path):
    assert len(Store(write(tmp_path, random_walks())).walks) == 2


def test_a_second_writer_is_refused_and_disturbs_nothing(tmp_path):
    with staged(tmp_path / "store") as folder:
        fill(folder, random_walks((1,)))
        with pytest.raises(GaitfastError, match="Another process"):
            write(tmp_path / "store", random_walks((2, 2)))
    assert len(Store(tmp_path / "store").walks) == 1


def test_an_interrupted_write_leaves_no_store_and_no_trace_in_the_next(tmp_path):
    def interrupted():
        yield from random_walks()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "store", interrupted())
    assert not (tmp_path / "store").exists()
    assert len(read_everything(write(tmp_path / "store", random_walks((4,), masks=False)))[1]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_frames_stay_valid_when_their_pages_are_handed_back(tmp_path, monkeypatch):
    monkeypatch.setattr("gaitfast.data.store.MAX_RESIDENT_BYTES", 1)
    walks = random_walks()
    _, held = read_everything(write(tmp_path / "store", walks))
    for (frames, masks), aligned in zip(held, walks, strict=True):
        assert np.array_equal(frames, aligned.frames) and np.array_equal(masks, aligned.masks)
