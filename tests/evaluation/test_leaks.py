from dataclasses import replace

import pytest

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate
from tests.toy import PROTOCOL, draw, toy_run, toy_store, toy_walks, write_store

OTHER = replace(PROTOCOL, name="other")


def relabelled(path, names):
    """Toy subjects, by the names that they get."""
    walks = [draw(walk, 1) for walk in toy_walks(names.values())]
    renamed = {f"{number:03d}": name for name, number in names.items()}
    aligned = (replace(each, walk=replace(each.walk, subject=renamed[each.walk.subject])) for each in walks)
    return write_store(path, aligned, {"toy": 1})


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"), toy_walks(range(1, 15)))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    """It sees one condition of the subjects 001 to 010, and half of them only for validation."""
    protocol = replace(PROTOCOL, train=10, train_conditions=["a"])
    return toy_run(
        "mvgsr", store, tmp_path_factory.mktemp("run"), {"validation_share": 0.5}, protocol=protocol
    )


@pytest.mark.parametrize("role", ["subjects", "validation"])
def test_another_protocol_may_not_test_whom_the_run_has_seen(run, store, role):
    seen = min(getattr(run.record, role))
    with pytest.raises(GaitfastError, match=f"trained on 1 of the subjects .* {seen}"):
        evaluate(run.path, store.path, protocol=replace(OTHER, train=["014"], test=[seen, "012"]))


def test_another_protocol_may_test_the_others(run, store):
    assert (
        evaluate(run.path, store.path, protocol=replace(OTHER, train=11)).probe_sets["same-view"].probes == 6
    )


def test_a_seen_subject_is_found_under_another_name(run, tmp_path):
    data = relabelled(tmp_path / "data", {"x": 12, "y": 3, "z": 13})
    with pytest.raises(GaitfastError, match="such as y"):
        evaluate(run.path, data.path, protocol=replace(OTHER, train=1))


def test_namesakes_count_as_seen_only_within_one_data_set(run, tmp_path):
    data = relabelled(tmp_path / "data", {"001": 11, "002": 12, "003": 13})
    assert evaluate(run.path, data.path, protocol=replace(OTHER, train=1)).rank1
    with pytest.raises(GaitfastError, match="such as 002"):
        evaluate(run.path, data.path, protocol=replace(OTHER, train=1, data_set="toy"))
