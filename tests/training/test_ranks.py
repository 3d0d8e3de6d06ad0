import logging
import logging.handlers
import os
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from gaitfast.core import distributed
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.trainer import GaitNetTrainer
from gaitfast.models.registry import find_method
from gaitfast.runs import Run
from gaitfast.training.launch import build_trainer, plan_run
from tests.toy import METHODS, PROTOCOL, SETTINGS, contents, toy_run, toy_store, toy_walks
from tests.training.processes import LOOPBACK, PATIENCE, in_child, on_ranks

CPU = torch.device("cpu")
PROTOCOL_FILE = """
train = 7
gallery = ["a"]
probes.same-view = { conditions = ["b"], gallery_views = "same" }
"""


@pytest.fixture
def store(tmp_path):
    return toy_store(tmp_path / "data")


def own_rank():
    return int(os.environ.get("RANK", "0"))


def gradients(method, store, settings):
    """Those of three steps, with batch norm frozen and the weights held still."""
    with distributed.joined(CPU):
        trainer = build_trainer(*plan_run(find_method(method), store, PROTOCOL, "default", settings), CPU)
        for module in trainer.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.eval()
        for group in trainer.optimizer.param_groups:
            group["lr"] = 0.0
        found = {}
        for step in range(3):
            batch = trainer.batch(step)
            own = len(batch[0]) if method == "gaitnet" else batch[1].shape[1]
            assert sum(distributed.gather(own)) == trainer.model.settings.batch_size
            trainer.step(step, batch)
            for name, parameter in trainer.model.named_parameters():
                if parameter.grad is not None:
                    found[step, name] = parameter.grad.numpy().copy()
        return found


@pytest.mark.parametrize(
    ("method", "ranks", "changes"),
    [
        ("gaitnet", 2, {"batch_size": 8}),
        ("gaitnet", 3, {"batch_size": 6, "identity_loss": "autoencoder", "reconstruction_weight": 0}),
        ("gaitnet", 2, {"identity_loss": "single", "similarity_weight": 0, "row_size": 0}),
        ("mvgsr", 2, {}),
        ("mvgsr", 3, {"batch_size": 2}),
    ],
)
def test_ranks_give_the_gradients_of_one_process(method, ranks, changes, store):
    settings = SETTINGS[method] | changes
    expected = gradients(method, store, settings)
    first, *others = on_ranks(ranks, gradients, method, store, settings)
    assert first.keys() == expected.keys() and all(map(np.any, expected.values()))
    for key, gradient in expected.items():
        assert np.linalg.norm(first[key] - gradient) < 1e-4 * np.linalg.norm(gradient), key
        assert all(np.array_equal(first[key], other[key]) for other in others), key


def train_until(method, store, path, stop=None, settings=None):
    """Only rank 0 can reach the folder. The last rank gets SIGTERM in the step `stop`."""
    own_path, last = path if own_rank() == 0 else path / "out of reach", os.environ.get("WORLD_SIZE", "1")

    def terminate(optimizer, *_):
        if next(iter(optimizer.state.values())).get("step", 0) == stop and own_rank() + 1 == int(last):
            signal.raise_signal(signal.SIGTERM)

    register_optimizer_step_post_hook(terminate)
    notes, shown = logging.handlers.BufferingHandler(100), []
    logging.getLogger("gaitfast").addHandler(notes)
    logging.getLogger("gaitfast").setLevel(logging.INFO)
    run = toy_run(method, store, own_path, settings, progress=lambda *call: shown.append(call))
    return run.path, bool(notes.buffer), bool(shown)


@pytest.mark.parametrize("method", METHODS)
def test_a_signal_to_one_rank_saves_and_stops_all(method, store, tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    assert on_ranks(2, train_until, method, store, whole) == [(whole, True, True), (whole, False, False)]
    assert [ending.code for ending in on_ranks(2, train_until, method, store, cut, 2)] == [143, 143]
    assert Run(cut).load_checkpoint().step == 2
    on_ranks(2, train_until, method, store, cut)
    assert contents(cut) == contents(whole)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_resumes_on_another_number_of_ranks(method, store, tmp_path):
    path, settings = tmp_path / "moved", {"batch_size": 12}
    for ranks, stop in [(2, 1), (1, 2), (3, 4)]:
        on_ranks(ranks, train_until, method, store, path, stop, settings)
        assert Run(path).load_checkpoint().step == stop
    moved, whole = (toy_run(method, store, tmp_path / name, settings) for name in ("moved", "whole"))
    assert moved.history()["step"].tolist() == [1, 2, 3, 4, 5, 6]
    moved.load_model()
    if method == "mvgsr":  # GaitNet's batch norm sees one rank's clips
        trained = [
            (run.history(), run.load_checkpoint().state["chains"], run.load_model().generators.state_dict())
            for run in (moved, whole)
        ]
        torch.testing.assert_close(*trained, rtol=1e-3, atol=1e-4)


def train_with_a_fault(store, path, method_name, fault):
    healthy = getattr(GaitNetTrainer, method_name)

    def faulty(self, step, *arguments):
        outcome = healthy(self, step, *arguments)
        if step == 3 and own_rank() == 1:
            if fault is None:
                return dict.fromkeys(outcome, torch.tensor(torch.nan))
            raise fault
        return outcome

    setattr(GaitNetTrainer, method_name, faulty)
    toy_run("gaitnet", store, path, checkpoint_every=2)


@pytest.mark.parametrize(
    ("method_name", "fault", "cause"),
    [
        ("batch", GaitfastError("The store is damaged."), "On rank 1: The store is damaged."),
        ("step", torch.OutOfMemoryError("no room"), "On rank 1: OutOfMemoryError('no room')"),
        ("step", None, "stopped at step 4"),
    ],
)
def test_a_failure_on_one_rank_ends_all_with_its_message(method_name, fault, cause, store, tmp_path):
    first, second = on_ranks(2, train_with_a_fault, store, tmp_path / "run", method_name, fault)
    assert isinstance(first, GaitfastError) and cause in str(first)
    assert str(second) == str(fault or first)
    assert Run(tmp_path / "run").load_checkpoint().step == 2


def refusals(store, other_store, folder):
    """Several calls in one process, each of which joins the ranks anew."""
    found, own_store = [], other_store if own_rank() else store
    for data, path, settings, options in [
        (store, store.path, {}, {}),
        (own_store, folder / "run", {}, {}),
        (store, folder / "run", {"seed": own_rank()}, {}),
        (store, folder / "run", {}, {"checkpoint_every": 1 + own_rank()}),
        (store, folder / "run", {"width": 2 - 3 * own_rank()}, {}),
        (store, folder / "uneven", {"batch_size": 6}, {}),
    ]:
        with pytest.raises(GaitfastError) as caught:
            toy_run("gaitnet", data, path, settings, **options)
        found.append(str(caught.value))
    return found


def test_a_refusal_reaches_every_rank(store, tmp_path):
    other_store = toy_store(tmp_path / "other", toy_walks(conditions="abc"))
    causes = ["is not a run", "training data", "seed is 1, not 0", "checkpoint_every is 2", "width: must be"]
    causes += ["multiple of 4"]
    for found in on_ranks(2, refusals, store, other_store, tmp_path):
        assert all(cause in message for cause, message in zip(causes, found, strict=True))
    assert not (tmp_path / "run").exists() and not contents(tmp_path / "uneven")


def primitives():
    torch.distributed.init_process_group("gloo")
    with distributed.joined(CPU):
        rows = torch.full((2, 1), float(own_rank()), requires_grad=True)
        (distributed.gather_rows(rows).flatten() @ torch.arange(4.0)).backward()
        found = [
            list(range(5))[distributed.share(5)],
            distributed.gather(own_rank()),
            distributed.highest(7 - own_rank()),
            distributed.on_first(lambda: distributed.gather(distributed.size())),
            rows.grad.flatten().tolist(),
        ]
    return [*found, torch.distributed.is_initialized()]


def test_the_primitives_in_a_group_that_the_caller_made():
    assert on_ranks(2, primitives) == [
        [[0, 1], [0, 1], 7, [1], [0, 2], True],
        [[2, 3, 4], [0, 1], 7, [1], [4, 6], True],
    ]


def test_a_stray_world_size_is_not_a_launch(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with distributed.joined(CPU):
        assert distributed.size() == 1


@pytest.mark.parametrize(
    ("device", "ranks", "cause"), [("cuda:1", 2, "can't share"), ("cuda", 3, "has 2 for 3")]
)
def test_ranks_never_share_a_gpu(device, ranks, cause, monkeypatch):
    launch = LOOPBACK | {"MASTER_PORT": 0, "RANK": 0, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    for name, value in launch.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(GaitfastError, match=cause), distributed.joined(torch.device(device)):
        pass


def test_synchronised_batch_norm_keeps_the_models_state_and_losses(store):
    plan = plan_run(find_method("gaitnet"), store, PROTOCOL, "default", SETTINGS["gaitnet"])
    plain, synchronised = build_trainer(*plan, CPU), build_trainer(*plan, CPU)
    nn.SyncBatchNorm.convert_sync_batchnorm(synchronised.model)
    assert any(isinstance(module, nn.SyncBatchNorm) for module in synchronised.modules())
    losses = [trainer.step(0, trainer.batch(0)) for trainer in (plain, synchronised)]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=0)  # the plain one is fused, and rounds otherwise
    plain.restore(synchronised.snapshot())


@pytest.mark.parametrize(("method", "is_converted"), [("gaitnet", True), ("mvgsr", False)])
def test_on_several_gpus_face_generators_keep_their_plain_batch_norm(
    method, is_converted, store, monkeypatch
):
    record, data = plan_run(
        find_method(method), store, PROTOCOL, "paper", SETTINGS[method] | {"virtual_subjects": 0}
    )
    if method == "mvgsr":
        record = replace(record, settings=replace(record.settings, faces=True))
    monkeypatch.setattr(distributed, "size", lambda: 2)
    monkeypatch.setattr(
        distributed, "DistributedDataParallel", lambda model: SimpleNamespace(process_group=None)
    )
    monkeypatch.setattr(nn.Parameter, "is_cpu", False, raising=False)
    kinds = {type(module) for module in build_trainer(record, data, CPU).modules()}
    assert (nn.SyncBatchNorm in kinds, nn.BatchNorm2d in kinds) == (is_converted, not is_converted)


def test_the_command_finishes_a_run_under_torchrun(store, tmp_path):
    assert in_child(train_until, "gaitnet", store, tmp_path / "run", 2).code == 143
    (tmp_path / "toy.toml").write_text(PROTOCOL_FILE)
    settings = dict(SETTINGS["gaitnet"])
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "gaitfast", "train", "gaitnet", store.path, tmp_path / "run"]
    command += ["--protocol", tmp_path / "toy.toml", "--device=cpu", f"--steps={settings.pop('steps')}"]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    ended = subprocess.run(
        command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=PATIENCE
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("on 2 cpu ranks") == ended.stderr.count("Resuming from step 2 of 6.") == 1
    assert ended.stdout.count("model.safetensors") == 1
    Run(tmp_path / "run").load_model()
