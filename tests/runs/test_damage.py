import errno
import json
import os
import random
import shutil
import stat
from contextlib import suppress

import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate, load_recogniser
from gaitfast.runs import Run
from gaitfast.runs.run import MOST_RECORD_BYTES
from gaitfast.runs.tensors import MOST_TENSOR_BYTES, load_tensors, save_tensors
from gaitfast.training import train
from tests.runs.release import FIXTURES
from tests.toy import METHODS, PROTOCOL, contents, toy_run, toy_store

ROUNDS = int(os.environ.get("GAITFAST_FUZZ_ROUNDS", "100"))
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    {},
    {"": {}},
    2**62,
    [0, 2**62],
]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FIXTURES / "version-1" / "gaitnet", tmp_path / "run")


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 99', "version 99, newer"),
        ('"version": 1', '"version": null', "damaged"),
        ('"version": 1', '"version": true', "damaged"),
        ('"version": 1', '"version": 0', "damaged"),
        ('"gaitfast-run"', '"other"', "another tool"),
        ('"method": "gaitnet"', '"method": "resnet"', "No method 'resnet'"),
        ('"width": 2', '"width": -2', "damaged .*width"),
        ('"width": 2', '"width": 3', "doesn't belong"),
        ('"channels": 1', f'"channels": {2**62}', "damaged .*channels"),
        ("}", "", "damaged"),
        pytest.param('"toy": 1', '"toy": ' + "[" * 100_000, "damaged", id="nested"),
        pytest.param('"seed": 0', '"seed": ' + "9" * 100_000, "damaged", id="long number"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(run, old, new, cause):
    (run / "run.json").write_text((run / "run.json").read_text().replace(old, new))
    with pytest.raises(GaitfastError, match=cause):
        Run(run).load_model()


@pytest.mark.parametrize("views", [[], [str(view) for view in range(2000)]])
def test_a_record_of_no_views_or_too_many_is_refused(views, tmp_path):
    record = json.loads((FIXTURES / "version-1" / "mvgsr" / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"views": views}))
    with pytest.raises(GaitfastError, match=r"damaged .*views"):
        Run(tmp_path)


def test_a_records_checksum_covers_its_values_and_not_its_layout(store, tmp_path):
    file = toy_run("mvgsr", store, tmp_path / "run").path / "run.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record, sort_keys=True, indent="\t"), "utf-8-sig", newline="\r\n")
    Run(file.parent)
    record["settings"]["sigma"] *= 2
    file.write_text(json.dumps(record))
    with pytest.raises(GaitfastError, match=r"damaged .*checksum"):
        Run(file.parent)


@pytest.mark.parametrize(
    ("name", "limit"), [("run.json", MOST_RECORD_BYTES), ("model.safetensors", MOST_TENSOR_BYTES)]
)
def test_a_file_over_the_limit_is_refused_unread(run, name, limit):
    os.truncate(run / name, limit + 1)  # a hole, which takes no room
    try:
        with pytest.raises(GaitfastError, match="over the limit"):
            Run(run).load_model()
    finally:
        (run / name).unlink()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-9], "is damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: b"\xff" * 8 + data[8:], "is damaged"),
        (lambda data: data.replace(b'"F32"', b'"I32"', 1), "doesn't belong"),
    ],
)
def test_damaged_weights_are_refused(run, damage, cause):
    (run / "model.safetensors").write_bytes(damage((run / "model.safetensors").read_bytes()))
    with pytest.raises(GaitfastError, match=rf"model\.safetensors {cause}"):
        Run(run).load_model()


@pytest.mark.parametrize("shape", [[0, 2**62], [0, 2**63], [2**40, 2**40, 0], [0] * 1000])
def test_absurd_shapes_are_refused(run, shape):
    empty = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    write_header(run / "model.safetensors", {"__metadata__": {"crc32": "00000000"}, "x": empty}, b"")
    with pytest.raises(GaitfastError, match=r"model\.safetensors"):
        Run(run).load_model()


@pytest.mark.parametrize(
    "change",
    [
        {"step": torch.tensor(61)},
        {"step": torch.tensor([3, 4])},
        {"step": None},
        {"optimizer.encoder.0.weight.exp_avg": torch.zeros(1)},
        {"optimizer.encoder.0.weight.exp_avg": None},
        {"model.encoder.0.weight": None},
        {"history.identity": torch.zeros(2, 2)},
        {"stranger": torch.zeros(1)},
    ],
)
def test_a_checkpoint_of_another_layout_is_refused_and_kept(run, change, store):
    (run / "model.safetensors").unlink()
    tensors = load_tensors(run / "checkpoint.safetensors") | change
    save_tensors(run / "checkpoint.safetensors", {name: t for name, t in tensors.items() if t is not None})
    before = contents(run)
    with pytest.raises(GaitfastError, match=r"checkpoint\.safetensors doesn't belong"):
        train("gaitnet", store.path, run, protocol=PROTOCOL, device="cpu")
    assert contents(run) == before


def write_header(path, header, body):
    text = json.dumps(header).encode()
    path.unlink()  # tensors may still map the old file
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)


def mutate(value, chance):
    """JSON with one value, at any depth, replaced or removed."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.05:
        return chance.choice(ODD_VALUES)
    changed = value.copy()
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del changed[key]
    else:
        changed[key] = mutate(value[key], chance)
    return changed


@pytest.mark.parametrize("method", METHODS)
def test_a_fuzzed_record_is_refused_or_gives_the_same_weights(method, tmp_path):
    path = shutil.copytree(FIXTURES / "version-1" / method, tmp_path / "run")  # it has no checksum
    record, weights = json.loads((path / "run.json").read_text()), Run(path).load_model().state_dict()
    for seed in range(ROUNDS):
        (path / "run.json").write_text(json.dumps(mutate(record, random.Random(seed))))
        with suppress(GaitfastError):
            torch.testing.assert_close(Run(path).load_model().state_dict(), weights, rtol=0, atol=0)


def test_fuzzed_weights_are_refused_or_the_same(run):
    opened, file = Run(run), run / "model.safetensors"
    data, weights = file.read_bytes(), opened.load_model().state_dict()
    end = 8 + int.from_bytes(data[:8], "little")
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        if seed % 2:
            write_header(file, mutate(json.loads(data[8:end]), chance), data[end:])
        else:
            flipped = bytearray(data)
            flipped[chance.randrange(end + 100)] ^= 1 << chance.randrange(8)
            file.unlink()
            file.write_bytes(flipped)
        with suppress(GaitfastError):
            torch.testing.assert_close(opened.load_model().state_dict(), weights, rtol=0, atol=0)


def test_a_write_that_fails_as_it_is_flushed_leaves_the_last_checkpoint(run, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(run)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(GaitfastError, match="No space left"):
        save_tensors(run / "checkpoint.safetensors", {"step": torch.tensor(9)})
    assert contents(run) == before


def test_a_file_is_flushed_before_it_has_its_name_and_its_folder_after(tmp_path, monkeypatch):
    flushes, file = [], tmp_path / "weights"
    monkeypatch.setattr(
        os, "fsync", lambda handle: flushes.append((stat.S_ISDIR(os.fstat(handle).st_mode), file.exists()))
    )
    save_tensors(file, {"x": torch.zeros(1)})
    assert flushes == [(False, False), (True, True)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"preprocessing": {"toy": 2}}, "toy is 2, not 1"), ({"channels": 3}, "channels is 3")],
)
def test_other_preprocessing_is_refused(run, tmp_path, options, cause):
    store = toy_store(tmp_path / "data", **options)
    with pytest.raises(GaitfastError, match=cause):
        evaluate(run, store.path, protocol=PROTOCOL)
    with pytest.raises(GaitfastError, match=cause):
        load_recogniser(Run(run)).features(store, [0])
