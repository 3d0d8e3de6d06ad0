import sys

import pytest

from gaitfast.errors import GaitfastError
from tests.toy import METHODS, toy_run, toy_store
from tests.training.test_job import interrupt_at

event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


def watch(path):
    return event_accumulator.EventAccumulator(str(path), purge_orphaned_data=False).Reload()


def assert_shows_history(board, run):
    history = run.history()
    steps = history.pop("step").tolist()
    history["learning_rate"] = [run.record.settings.rate_at(step - 1) for step in steps]
    assert steps == list(range(1, run.record.settings.steps + 1))
    assert set(board.Tags()["scalars"]) == {f"train/{name}" for name in history}
    for name, values in history.items():
        scalars = board.Scalars(f"train/{name}")
        assert [scalar.step for scalar in scalars] == steps
        assert [scalar.value for scalar in scalars] == pytest.approx(list(values))


@pytest.mark.parametrize("method", METHODS)
def test_steps_that_a_crash_undid_appear_once(method, store, tmp_path):
    path, options = tmp_path / "run", {"settings": {"steps": 24}, "tensorboard": True, "checkpoint_every": 12}
    with pytest.raises(KeyboardInterrupt):
        toy_run(method, store, path, progress=interrupt_at(21), **options)
    running = watch(path)
    assert running.Scalars("train/reconstruction")[-1].step == 20
    run = toy_run(method, store, path, **options)
    assert_shows_history(watch(path), run)
    assert_shows_history(running.Reload(), run)


def test_a_finished_run_gets_its_events_and_keeps_them(store, tmp_path):
    run = toy_run("gaitnet", store, tmp_path / "run")
    assert not run.events_file.exists()
    toy_run("gaitnet", store, run.path, tensorboard=True)
    assert_shows_history(watch(run.path), run)
    events = run.events_file.read_bytes()
    run.checkpoint_file.unlink()
    toy_run("gaitnet", store, run.path, tensorboard=True)
    assert run.events_file.read_bytes() == events


def test_a_missing_extra_is_named_before_training(store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(GaitfastError, match=r"pip install .*\[tensorboard\]"):
        toy_run("gaitnet", store, tmp_path / "run", tensorboard=True)
    assert not (tmp_path / "run").exists()
