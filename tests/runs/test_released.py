"""Runs of every released version must keep working. Never regenerate them: add a folder for a new one."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate
from gaitfast.runs import Run
from gaitfast.runs.tensors import load_tensors
from gaitfast.training import train
from tests.runs.release import FIXTURES, outputs, release
from tests.toy import METHODS, PROTOCOL, toy_run, toy_store

VERSIONS = sorted(folder.name for folder in FIXTURES.glob("version-*"))


@pytest.fixture(scope="module", params=[*VERSIONS, "unreleased"])
def version(request, tmp_path_factory):
    if request.param in VERSIONS:
        return FIXTURES / request.param
    folder = tmp_path_factory.mktemp("fixtures") / request.param
    release(folder)
    return folder


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


def unfinished(released, path):
    return shutil.copytree(released.path, path, ignore=shutil.ignore_patterns("model.*"))


@pytest.mark.parametrize("method", METHODS)
def test_a_released_run_gives_the_features_and_scores_that_it_gave(version, method, store):
    found = outputs(Run(version / method), store)
    expected = json.loads((version / "expected.json").read_text())[method]
    torch.testing.assert_close(found, {k: torch.tensor(v) for k, v in expected.items()}, rtol=1e-3, atol=1e-3)
    assert evaluate(version / method, store.path, protocol=PROTOCOL).rank1.keys() == PROTOCOL.probes.keys()


@pytest.mark.parametrize("method", METHODS)
def test_a_released_checkpoint_resumes(version, method, store, tmp_path):
    released = Run(version / method)
    path, settings = unfinished(released, tmp_path / "run"), released.record.settings
    resumed = train(method, store.path, path, protocol=PROTOCOL, settings=settings, device="cpu")
    found, expected = load_tensors(resumed.model_file), load_tensors(released.model_file)
    torch.testing.assert_close(found, expected, rtol=1e-2, atol=1e-3)
    first = 1 if released.history() else released.load_checkpoint().step + 1
    assert list(resumed.history().get("step", [])) == list(range(first, settings.steps + 1))


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("version-*/started")), ids=lambda path: path.parent.name
)
def test_a_released_run_that_started_from_another_resumes_and_gives_its_features(folder, store, tmp_path):
    released, start = Run(folder), Run(folder.with_name("gaitnet"))
    assert released.record.starts == start.as_starts()
    path = unfinished(released, tmp_path / "run")
    resumed = toy_run("gaitnet", store, path, {"steps": 60}, init=start)
    expected = torch.tensor(json.loads(folder.with_name("expected.json").read_text())["started"]["features"])
    for run, tolerance in ((released, 1e-3), (resumed, 1e-2)):
        torch.testing.assert_close(outputs(run, store)["features"], expected, rtol=0, atol=tolerance)


def test_a_released_run_trains_on_and_keeps_its_version(version, store, tmp_path):
    released = Run(version / "gaitnet")
    path, settings = shutil.copytree(released.path, tmp_path / "run"), released.record.settings
    longer = replace(settings, steps=settings.steps + 1)
    run = train("gaitnet", store.path, path, protocol=PROTOCOL, settings=longer, device="cpu")
    assert (run.version, run.record.settings) == (released.version, longer)
    assert Run(path / f"steps-{settings.steps}").digest() == released.digest() != run.digest()


@pytest.mark.parametrize("method", METHODS)
def test_a_run_of_version_1_resumes_although_the_defaults_have_changed(method, store, tmp_path):
    path = unfinished(Run(FIXTURES / "version-1" / method), tmp_path / "run")
    with pytest.raises(GaitfastError, match="seed is 0, not 1"):
        train(method, store.path, path, protocol=PROTOCOL, settings={"seed": 1}, device="cpu")
    assert train(method, store.path, path, protocol=PROTOCOL, device="cpu").model_file.exists()


def test_a_run_of_version_2_resumes_with_the_pairs_that_it_began_with(store, tmp_path):
    path = unfinished(Run(FIXTURES / "version-2" / "gaitnet"), tmp_path / "run")
    assert toy_run("gaitnet", store, path, {"steps": 60}).record.settings.pair_by == "condition"
