"""Every walk here is unlike every other, unless a test files one twice."""

import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from gaitfast.data import Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate
from gaitfast.evaluation.calibration import calibrate
from gaitfast.generation import complete, rotate
from tests.toy import PROTOCOL, draw, toy_run, write_store

OTHER = replace(PROTOCOL, name="other")
VIEWS = ("000", "090")


def unique(subject, condition, view):
    aligned = draw(Walk(f"{subject:03d}", condition, view, 6), 1)
    aligned.gei[0, :3] = np.array([subject, ord(condition), int(view)]) / 255
    return aligned


def filed(path, walks):
    """A store from labels (subject, condition, view) to the labels of the walk that is filed there."""
    aligned = (replace(unique(*source), walk=Walk(*labels, 6)) for labels, source in sorted(walks.items()))
    return write_store(path, aligned, {"toy": 1})


def people(names, conditions="ab"):
    """Toy subjects' numbers, by the names that they get."""
    labels = product(names.items(), conditions, VIEWS)
    return {(name, condition, view): (number, condition, view) for (name, number), condition, view in labels}


def numbered(numbers, conditions="ab"):
    return people({f"{number:03d}": number for number in numbers}, conditions)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return filed(tmp_path_factory.mktemp("data"), numbered(range(1, 15), "abc"))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    """It sees the conditions a and b of the subjects 001 to 010, and half of them only for validation."""
    protocol = replace(PROTOCOL, train=10, train_conditions=["a", "b"])
    return toy_run(
        "mvgsr", store, tmp_path_factory.mktemp("run"), {"validation_share": 0.5}, protocol=protocol
    )


@pytest.mark.parametrize("role", ["subjects", "validation"])
def test_another_protocol_may_not_test_whom_the_run_has_seen(run, store, role):
    seen = min(getattr(run.record, role))
    with pytest.raises(GaitfastError, match=f"trained on 1 of the subjects .* {seen}"):
        evaluate(run, store, protocol=replace(OTHER, train=["014"], test=[seen, "012"]))


def test_another_protocol_may_test_the_others(run, store):
    assert evaluate(run, store, protocol=replace(OTHER, train=11)).probe_sets["same-view"].probes == 6


@pytest.mark.parametrize(("condition", "view"), list(product("abc", VIEWS)))
@pytest.mark.parametrize("beside_the_originals", [False, True])
def test_any_one_walk_gives_a_seen_subject_away(run, condition, view, beside_the_originals, tmp_path):
    walks = people({"x": 12, "y": 20, "z": 13}) | {("y", "b", "000"): (3, condition, view)}
    data = filed(tmp_path, walks | (numbered(range(1, 11), "abc") if beside_the_originals else {}))
    with pytest.raises(GaitfastError, match=r"trained on 1 of .* such as y"):
        evaluate(run, data, protocol=replace(OTHER, train=["0*", "x"]))


def test_a_run_of_version_2_finds_copies_through_their_originals(run, tmp_path):
    older = shutil.copytree(run.path, tmp_path / "run")
    record = json.loads((older / "run.json").read_text())
    samples = {subject: digests[0] for subject, digests in record.pop("walks").items()}
    del record["other_walks"], record["crc32"]
    (older / "run.json").write_text(json.dumps(record | {"version": 2, "samples": samples}))
    walks = numbered(range(1, 11)) | people({"x": 12, "y": 20}) | {("y", "b", "090"): (3, "b", "090")}
    with pytest.raises(GaitfastError, match="such as y"):
        evaluate(older, filed(tmp_path / "data", walks), protocol=replace(OTHER, train=10))


def test_namesakes_count_as_seen_only_within_one_data_set(run, tmp_path):
    data = filed(tmp_path, people({"001": 11, "002": 12, "003": 13}))
    assert evaluate(run, data, protocol=replace(OTHER, train=1)).rank1
    with pytest.raises(GaitfastError, match="such as 002"):
        evaluate(run, data, protocol=replace(OTHER, train=1, data_set="toy"))


@pytest.mark.parametrize("enrolled", [(12, "a", "000"), (12, "a", "090"), (13, "a", "000")])
def test_a_probe_may_not_meet_its_own_copy(run, enrolled, tmp_path):
    data = filed(tmp_path, numbered(range(11, 15)) | {("012", "b", "000"): enrolled})
    for model in (run, "gei"):
        with pytest.raises(GaitfastError, match=rf"probe 012/b/000 and the gallery walk 0{enrolled[0]}/a/"):
            evaluate(model, data, protocol=replace(OTHER, train=1))


def test_a_fitted_baseline_may_not_test_a_copy_of_a_training_walk(tmp_path):
    data = filed(tmp_path, numbered(range(1, 12)) | {("009", "b", "000"): (2, "a", "000")})
    with pytest.raises(GaitfastError, match="test subject 009 has a walk that a training subject has"):
        evaluate("gei-lda", data, protocol=PROTOCOL)


def test_generation_measures_no_errors_on_seen_subjects(run, store, tmp_path):
    protocol = replace(OTHER, train=2)
    with pytest.raises(GaitfastError, match="was trained on 8"):
        rotate(run, store, tmp_path / "rotated", protocol=protocol)
    with pytest.raises(GaitfastError, match="was trained on 8"):
        complete(run, store, tmp_path / "completed", protocol=protocol, held_out=True, occlusion="R0.5")


def test_renamed_training_subjects_never_calibrate(run, tmp_path):
    copies = people({f"copy-{name}": int(name) for name in run.record.subjects}, "b")
    with pytest.raises(GaitfastError, match="only 0 didn't"):
        calibrate(run, filed(tmp_path, copies), replace=True)
