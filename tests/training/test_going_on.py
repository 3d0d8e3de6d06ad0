"""More steps for a finished run, validation along the way, unfinished runs, and settings from a file."""

import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import gaitfast
from gaitfast.cli import app
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import write_report
from gaitfast.runs import Run
from tests.toy import METHODS, PROTOCOL, SETTINGS, toy_run, toy_store, toy_walks

WITH_VALIDATION = {"protocol": gaitfast.evaluation.Protocol(**vars(PROTOCOL) | {"subjects": 24, "train": 20})}


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


@pytest.fixture
def many(tmp_path):
    return toy_store(tmp_path / "many", toy_walks(range(1, 25)))


def weights(run):
    return Run(run).load_model().state_dict()


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def stopped(method, store, path, step, settings=None, **options):
    def stop(_, done, total):
        if done == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toy_run(method, store, path, settings, checkpoint_every=1, progress=stop, **options)
    return Run(path)


def scalars(run, tag):
    return {event.step: event.value for event in EventAccumulator(str(run.path)).Reload().Scalars(tag)}


@pytest.mark.parametrize("method", METHODS)
def test_at_a_constant_rate_more_steps_give_the_longer_run(method, many, tmp_path):
    def train(name, steps):
        return toy_run(
            method, many, tmp_path / name, {"schedule": "constant", "steps": steps}, **WITH_VALIDATION
        )

    short = weights(train("run", 3))
    calibration = (tmp_path / "run/calibration.safetensors").read_bytes()
    longer, whole = train("run", 6), train("whole", 6)
    assert_same(weights(longer), weights(whole))
    assert longer.record.settings.steps == 6 and list(longer.history()["step"]) == [1, 2, 3, 4, 5, 6]
    assert_same(weights(longer.path / "steps-3"), short)
    assert (longer.path / "steps-3/calibration.safetensors").read_bytes() == calibration
    assert (longer.path / "calibration.safetensors").read_bytes() == (
        whole.path / "calibration.safetensors"
    ).read_bytes()


def test_fewer_steps_or_another_setting_leave_the_run_alone(store, tmp_path):
    before = weights(run := toy_run("gaitnet", store, tmp_path / "run"))
    for settings in ({"steps": 5}, {"steps": 7, "seed": 1}):
        with pytest.raises(GaitfastError, match="other settings"):
            toy_run("gaitnet", store, run.path, settings)
    run.checkpoint_file.unlink()
    with pytest.raises(GaitfastError, match="--init"):
        toy_run("gaitnet", store, run.path, {"steps": 7})
    assert_same(weights(run.path), before)


def test_subjects_who_sat_out_of_mvgsr_never_do_so_again(store, tmp_path):
    fusion = toy_run("mvgsr", store, tmp_path / "run").load_model().fusion_weights
    assert torch.equal(
        toy_run("mvgsr", store, tmp_path / "run", {"steps": 20}).load_model().fusion_weights, fusion
    )


def test_tensorboard_keeps_the_rates_that_were_used(store, tmp_path):
    first = scalars(toy_run("gaitnet", store, tmp_path / "run", tensorboard=True), "train/learning_rate")
    longer = toy_run("gaitnet", store, tmp_path / "run", {"steps": 8}, tensorboard=True)
    later = {step: longer.record.settings.rate_at(step - 1) for step in (7, 8)}
    assert scalars(longer, "train/learning_rate") == pytest.approx(first | later)


@pytest.mark.parametrize("method", METHODS)
def test_validation_is_shown_and_changes_no_weight(method, many, tmp_path):
    stages, options = [], WITH_VALIDATION | {"tensorboard": True}
    run = toy_run(
        method,
        many,
        tmp_path / "run",
        validate_every=2,
        progress=lambda *said: stages.append(said[0]),
        **options,
    )
    plain = toy_run(method, many, tmp_path / "plain", validate_every=0, **options)
    assert_same(weights(run), weights(plain))
    found = run.validation()
    assert list(found) == [2, 4, 6] and not plain.validation()
    assert stages[-1] == f"Training {method}: validation rank-1 {found[6]:.1f}%"
    assert scalars(run, "validation/rank-1") == pytest.approx(found)

    held_out = gaitfast.embed(run, many, device="cpu")
    if method == "gaitnet":  # whose score is the cosine
        rows = [walk.subject in run.record.validation for walk in many.walks]
        file = {name: getattr(held_out, name)[rows] for name in ("embeddings", "labels", "types", "views")}
        everyone = gaitfast.evaluation.Protocol(**vars(PROTOCOL) | {"subjects": 5, "train": "none"})
        assert found[6] == pytest.approx(sum(gaitfast.evaluate(file, protocol=everyone).rank1.values()) / 2)
        assert (
            "validation rank-1" in write_report(gaitfast.evaluate(run, many, **WITH_VALIDATION)).read_text()
        )


@pytest.mark.parametrize("method", METHODS)
def test_an_unfinished_run_is_evaluated_as_if_it_ended_there(method, many, store, tmp_path):
    settings = {"schedule": "constant"}
    run = stopped(method, many, tmp_path / "run", 4, settings, **WITH_VALIDATION)
    ended = toy_run(method, many, tmp_path / "ended", settings | {"steps": 4}, **WITH_VALIDATION)
    early, final = (gaitfast.embed(each, many, device="cpu").embeddings for each in (run, ended))
    assert abs(early - final).max() < 1e-5
    result = gaitfast.evaluate(run, many, device="cpu", **WITH_VALIDATION)
    assert result.as_json()["unfinished_at"] == 4 and result.run == "run@4"
    assert "unfinished" in write_report(result).read_text() and not run.model_file.exists()
    with pytest.raises(GaitfastError, match="lacks"):
        gaitfast.embed(run, store, device="cpu")


def test_options_override_a_file_of_settings(store, tmp_path):
    lines = [f"{name} = {json.dumps(value)}" for name, value in (SETTINGS["mvgsr"] | {"seed": 4}).items()]
    (config := tmp_path / "settings.toml").write_text("\r\n".join(lines), "utf-8-sig")

    def train(name, *options):
        arguments = ["train", "mvgsr", store.path, tmp_path / name, "--protocol", "all", "--config", config]
        return CliRunner().invoke(app, [*map(str, arguments), "--device", "cpu", *options])

    assert train("file").exit_code == train("both", "--seed", "0", "--set", "latent_size=2").exit_code == 0
    first, second = (Run(tmp_path / name).record.settings for name in ("file", "both"))
    assert (first.seed, first.latent_size, second.seed, second.latent_size, second.steps) == (4, 3, 0, 2, 6)
    for text, cause in (("stepz = 3", "nearest is steps"), ("steps: 3", "not TOML")):
        config.write_text(text)
        assert cause in str(train("bad").exception)
