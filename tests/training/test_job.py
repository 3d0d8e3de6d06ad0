import logging
from dataclasses import replace

import pytest
import torch

from gaitfast import ops
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate
from gaitfast.models.gaitnet.trainer import GaitNetTrainer
from gaitfast.models.mvgsr.trainer import MvgsrTrainer
from gaitfast.runs import Run
from gaitfast.runs.tensors import load_tensors
from tests.toy import METHODS, PROTOCOL, contents, toy_run, toy_store, toy_walks

TRAINERS = {"gaitnet": GaitNetTrainer, "mvgsr": MvgsrTrainer}


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


def interrupt_at(step):
    def progress(stage, done, total):
        if done == step:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stop", [1, 2, 3, 5, 6])
def test_a_resumed_run_ends_as_one_left_alone(method, stop, store, tmp_path, caplog):
    whole = toy_run(method, store, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        toy_run(method, store, tmp_path / "cut", checkpoint_every=2, progress=interrupt_at(stop))
    with pytest.raises(GaitfastError, match="hasn't finished"):
        Run(tmp_path / "cut").load_model()
    torch.manual_seed(1)
    with caplog.at_level(logging.INFO):
        resumed = toy_run(method, store, tmp_path / "cut", checkpoint_every=3)
    assert contents(resumed.path) == contents(whole.path)
    assert (f"Resuming from step {stop // 2 * 2} of 6" in caplog.text) == (stop > 1)


@pytest.mark.parametrize("method", METHODS)
def test_the_seed_matters_and_torchs_generator_is_left_alone(method, store, tmp_path):
    state = torch.get_rng_state()
    runs = [toy_run(method, store, tmp_path / str(seed), {"seed": seed}) for seed in (0, 2**63 - 1)]
    assert runs[0].model_file.read_bytes() != runs[1].model_file.read_bytes()
    assert torch.equal(state, torch.get_rng_state())


def test_other_settings_never_overwrite_a_run(store, tmp_path):
    run = toy_run("gaitnet", store, tmp_path / "run").path
    before = contents(run)
    for method, data, settings, cause in [
        ("gaitnet", store, {"seed": 1}, "seed is 0, not 1"),
        ("gaitnet", store, {"steps": 5}, "steps is 6, not 5"),
        ("mvgsr", store, {}, "the method is gaitnet"),
        ("gaitnet", toy_store(tmp_path / "more", toy_walks(conditions="abc")), {}, "training data"),
        ("gaitnet", toy_store(tmp_path / "other", preprocessing={"toy": 2}), {}, "toy is 1, not 2"),
    ]:
        with pytest.raises(GaitfastError, match=cause):
            toy_run(method, data, run, settings)
    toy_run("gaitnet", toy_store(tmp_path / "moved"), run)
    assert contents(run) == before


def test_a_folder_that_is_not_a_run_is_left_alone(store):
    before = contents(store.path)
    with pytest.raises(GaitfastError, match="is not a run"):
        toy_run("gaitnet", store, store.path)
    assert contents(store.path) == before


def test_what_file_managers_leave_in_a_folder_doesnt_matter(store, tmp_path):
    (path := tmp_path / "my rün").mkdir()
    clutter = dict.fromkeys([".DS_Store", "._run.json", "Thumbs.db", "desktop.ini"], b"\0")
    for name, data in clutter.items():
        (path / name).write_bytes(data)
    toy_run("gaitnet", store, path).load_model()
    assert contents(path).items() >= clutter.items()


def test_gaitnet_needs_frames(tmp_path):
    faces = toy_store(tmp_path / "faces", preprocessing={"content": "image"})
    geis = toy_store(tmp_path / "geis", [replace(walk, length=0) for walk in toy_walks()])
    for store, cause in [(faces, "single images"), (geis, "GEIs alone")]:
        with pytest.raises(GaitfastError, match=f"{cause}. Train mvgsr"):
            toy_run("gaitnet", store, tmp_path / "run")


def test_a_run_has_one_writer(store, tmp_path):
    def intrude(stage, done, total):
        toy_run("gaitnet", store, tmp_path / "run")

    with pytest.raises(GaitfastError, match="Another process"):
        toy_run("gaitnet", store, tmp_path / "run", progress=intrude)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"widht": 3}, "widht: no such name"),
        ({"width": 10**6}, "width: .* 256"),
        ({"steps": 0}, "steps: .* above 0"),
        ({"batch_size": 3}, "batch_size: .* even"),
        ({"learning_rate": "nan"}, "learning_rate: .* finite"),
        ({"clip_frames": 50}, "two walks of 50 frames"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(settings, cause, store, tmp_path):
    with pytest.raises(GaitfastError, match=cause):
        toy_run("gaitnet", store, tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("poisoned", "cause"), [(2, "step 4: the "), (3, r"step 4: model\..* finite")])
def test_nan_stops_training_and_keeps_the_last_good_checkpoint(
    method, poisoned, cause, store, tmp_path, monkeypatch
):
    healthy_step = TRAINERS[method].step

    def step(self, step, batch):
        losses = healthy_step(self, step, batch)
        if step == poisoned:
            list(self.model.parameters())[-1].data.fill_(torch.nan)
        return losses

    monkeypatch.setattr(TRAINERS[method], "step", step)
    with pytest.raises(GaitfastError, match=f"{cause}.* step 2 is kept"):
        toy_run(method, store, tmp_path / "run", {"steps": 12}, checkpoint_every=2)
    run = Run(tmp_path / "run")
    assert all(tensor.isfinite().all() for tensor in load_tensors(run.checkpoint_file).values())
    assert not run.model_file.exists()


def test_diverging_chains_stop_training(store, tmp_path):
    with pytest.raises(GaitfastError, match=r"chains diverged.*step_size"):
        toy_run("mvgsr", store, tmp_path / "run", {"step_size": 3.0, "limit_step_size": False})
    assert toy_run("mvgsr", store, tmp_path / "run").model_file.exists()  # nothing had been saved


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_colour_walks_with_gaps_train_and_evaluate(method, precision, tmp_path):
    store = toy_store(tmp_path / "data", [w for i, w in enumerate(toy_walks()) if i % 7], channels=3)
    run = toy_run(method, store, tmp_path / "run", {"precision": precision}, device="auto")
    result = evaluate(run.path, store.path, protocol=PROTOCOL, precision=precision)
    assert result.probe_sets["same-view"].unenrolled_probes == 1
    assert any("same-view: 1 of 6 probes" in note for note in result.notes) and not result.partial


@pytest.mark.parametrize(
    ("method", "loss", "changes"),
    [
        # With row features the references part from themselves at once if their weights move by 1e-7.
        ("gaitnet", "identity", {"row_size": 0}),
        ("mvgsr", "reconstruction", {"latent_size": 16}),
    ],
)
def test_kernels_and_references_converge_alike(method, loss, changes, store, tmp_path):
    settings = {"steps": 60, "width": 4, "batch_size": 8, "learning_rate": 0.01, "virtual_subjects": 0}
    settings |= changes
    runs = [toy_run(method, store, tmp_path / "kernels", settings)]
    with ops.use_backend("reference"):
        runs.append(toy_run(method, store, tmp_path / "references", settings))

    kernels, references = (torch.from_numpy(run.history()[loss]) for run in runs)
    assert references[-10:].mean() < 0.5 * references[:10].mean()
    torch.testing.assert_close(kernels[:5], references[:5], rtol=1e-3, atol=0)
    # Rounding flips a ReLU sooner or later, and the paths part. They must still end in the same place.
    torch.testing.assert_close(kernels[-10:].mean(), references[-10:].mean(), rtol=0.1, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_the_history_holds_what_each_step_returned(method, store, tmp_path, monkeypatch):
    returned, plain_step = [], TRAINERS[method].step

    def step(self, step, batch):
        returned.append(plain_step(self, step, batch))
        return returned[-1]

    monkeypatch.setattr(TRAINERS[method], "step", step)
    history = toy_run(method, store, tmp_path / "run", checkpoint_every=4).history()
    expected = {name: [losses[name].item() for losses in returned] for name in returned[0]}
    assert {name: values.tolist() for name, values in history.items()} == {"step": [*range(1, 7)], **expected}
