"""A GPU kernel is checked and timed before it is used, and PyTorch takes over where it fails."""

import contextlib
import json
import os
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from typer.testing import CliRunner

from gaitfast import ops, selftest
from gaitfast.cli import app
from gaitfast.ops import backend, crop, kernel_trials, reference, worker
from gaitfast.ops.verdicts import Verdicts, verdicts
from gaitfast.ops.worker import Finding, Worker
from tests.ops.problems import batch_norm, chains, clips, generator

pytest.importorskip("triton")
from gaitfast.kernels import fallback, graphs, tiles

LAUNCHERS = {
    "langevin": ("langevin", "langevin"),
    "lstm_identity_loss": ("lstm", "identity_loss"),
    "lstm_gait_feature": ("lstm", "gait_feature_backward"),
}
OPS = [*LAUNCHERS, "soft_mask_crop"]
PASSED = Finding(1e-7, 1.0, 2.0, {"a layer": "a tile"})
QUESTION = ("langevin", "float32", (1, 5, 1), 3)


def compute(source, op, device, call=lambda function, *arguments, **options: function(*arguments, **options)):
    """The result and gradients of a small problem, the same each time."""
    torch.manual_seed(1)
    features, lstm, classifier, labels = clips(3, 2, 5, 7, 2, 11, device)
    between = lambda width: [batch_norm(width), torch.nn.ReLU(), batch_norm(width)]  # noqa: E731
    frames = torch.randint(256, (2, 9, 8, 3), dtype=torch.uint8, device=device)
    lengths = torch.tensor([2, 1, 2], device=device)
    arguments, options = {
        "langevin": (chains([generator([5, 8, 1], between)], 3, device), {"steps": 2, "seed": 1}),
        "lstm_identity_loss": ((features, lstm, classifier, labels), {"lengths": lengths}),
        "lstm_gait_feature": ((features, lstm), {"lengths": lengths}),
        "soft_mask_crop": ((frames, frames[..., 0], torch.tensor([[1.0, 1, 7, 8]] * 2, device=device)), {}),
    }[op]
    result = call(getattr(source, op), *arguments, **options)
    leaves = [features, *lstm.parameters()]
    return [result, *(torch.autograd.grad(result.square().sum(), leaves) if result.requires_grad else ())]


def assert_right(op, device, **options):
    torch.testing.assert_close(compute(ops, op, device, **options), compute(reference, op, device))


def warned(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    return [str(warning.message) for warning in caught if "gaitfast" in str(warning.message)]


def spoil_result(monkeypatch, op, spoil):
    """Plain PyTorch stands in for the kernels, since the interpreter is slow."""
    if op == "soft_mask_crop":
        launch = crop._launch

        def spoiled_crop(name, *arguments):
            crops, has_nan = launch(name, *arguments)
            return crops if name == "reference" else spoil(crops), has_nan

        return monkeypatch.setattr(crop, "_launch", spoiled_crop)
    module, name = LAUNCHERS[op]

    def spoiled(*arguments):
        with fallback._own_autograd(torch.device("cpu")):
            result = getattr(fallback, name)(*arguments)
        return (result[0], spoil(result[1])) if isinstance(result, tuple) else spoil(result)

    monkeypatch.setattr("gaitfast.kernels.lstm.gait_feature", fallback.gait_feature)
    monkeypatch.setattr(f"gaitfast.kernels.{module}.{name}", spoiled)


def make_launches_raise(monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(graphs.Replay, "__call__", fail)
    monkeypatch.setattr(crop.native, "CropArgs", fail)


def skip_without_kernel(op, device):
    if kernel_trials.backend_of(op, device) == "reference":
        pytest.skip("this kernel wasn't built")


@pytest.fixture
def passing(monkeypatch):
    """Every trial passes at once. Lists them."""
    made = []
    monkeypatch.setattr(Worker, "call", lambda _, function, *arguments: made.append(arguments) or PASSED)
    return made


@pytest.mark.parametrize("fault", ["raises", "is off by", "isn't finite"])
@pytest.mark.parametrize("op", OPS)
def test_a_faulty_kernel_gives_way_to_pytorch_with_one_warning(gpu, calls, monkeypatch, op, fault):
    skip_without_kernel(op, gpu)
    if fault == "raises":
        make_launches_raise(monkeypatch, RuntimeError("it raises in /home/someone/kernel.py"))
    else:
        spoil_result(monkeypatch, op, lambda result: result * (1.001 if "off" in fault else torch.nan))
    for _ in range(2):  # the second time as another process
        (message,) = warned(lambda: [assert_right(op, gpu) for _ in range(2)])
        assert op in message and fault in message and "someone" not in message
        verdicts.cache_clear()
    assert len(calls) == 1
    about = json.loads(CliRunner().invoke(app, ["info", "--json"]).stdout)["devices"][str(gpu)]
    assert about["backends"][op] == "reference" and list(about["failures"]) == [op]
    assert fault in CliRunner().invoke(app, ["info"]).stdout


@pytest.mark.parametrize("op", OPS)
def test_a_sound_kernel_is_tried_once(gpu, calls, monkeypatch, op):
    skip_without_kernel(op, gpu)
    launches = []
    spoil_result(monkeypatch, op, lambda result: launches.append(1) or result)
    assert not warned(lambda: assert_right(op, gpu))
    verdicts.cache_clear()
    launches.clear()
    assert_right(op, gpu)
    assert len(calls) == len(launches) == 1


def test_a_graph_that_replays_old_results_is_caught(gpu, calls, monkeypatch):
    first = {}
    spoil_result(
        monkeypatch, "lstm_gait_feature", lambda result: first.setdefault(result.shape, result).clone()
    )
    (message,) = warned(lambda: assert_right("lstm_gait_feature", gpu))
    assert "is off by" in message


@pytest.mark.parametrize("op", OPS)
def test_a_kernel_that_raises_after_its_trial_gives_way_too(gpu, passing, monkeypatch, op):
    skip_without_kernel(op, gpu)
    make_launches_raise(monkeypatch, RuntimeError("out of resource: shared memory"))
    (message,) = warned(lambda: [assert_right(op, gpu) for _ in range(2)])
    assert "shared memory" in message and "shared memory" in Verdicts(gpu).failures[op]


@pytest.mark.parametrize("op", LAUNCHERS)
@pytest.mark.parametrize("way", ["inference", "checkpoint", "compiled"])
def test_pytorch_takes_over_however_the_op_was_called(gpu, passing, monkeypatch, op, way):
    make_launches_raise(monkeypatch, RuntimeError("no"))

    def call(function, *arguments, **options):
        if way == "checkpoint":
            return checkpoint(function, *arguments, **options, use_reentrant=False)
        with torch._dynamo.config.patch(allow_rnn=True):
            return torch.compile(function, fullgraph=True, backend="aot_eager")(*arguments, **options)

    with pytest.warns(UserWarning, match="its kernel failed"):
        if way == "inference":
            with torch.inference_mode():
                result = compute(ops, op, gpu)[0]
            torch.testing.assert_close(result, compute(reference, op, gpu)[0])
        else:
            torch._dynamo.reset()
            assert_right(op, gpu, call=call)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), KeyboardInterrupt()])
@pytest.mark.parametrize("when", ["in its trial", "later"])
def test_a_full_memory_or_ctrl_c_leaves_no_verdict(gpu, request, monkeypatch, error, when):
    request.getfixturevalue("passing" if when == "later" else "calls")
    make_launches_raise(monkeypatch, error)
    if when == "later" or isinstance(error, KeyboardInterrupt):
        with pytest.raises(type(error)):
            compute(ops, "langevin", gpu)
    else:
        (message,) = warned(lambda: [assert_right("langevin", gpu) for _ in range(2)])
        assert "couldn't be checked" in message
    known = Verdicts(gpu)
    assert not known.failures and len(known.trials) == (when == "later")


def test_each_size_range_and_precision_has_its_own_trial(gpu, passing):
    for batch, frames, hidden in ((1, 5, 7), (11, 90, 7), (12, 5, 7), (95, 5, 7), (10**6, 5, 7), (1, 5, 8)):
        assert not backend.prefers_reference(gpu, batch, "lstm_gait_feature", (frames, 5, hidden, 2, 0))
    for precision in ("tf32 (conv, rnn)", "tf32 (matmul)", "float16", "bfloat16"):
        with kernel_trials.computing_in(precision, gpu.type):
            backend.prefers_reference(gpu, 1, "lstm_gait_feature", (5, 5, 7, 2, 0))
        assert passing[-1][2] == precision
    assert [(sizes[1], batch) for _, _, _, sizes, batch, _ in passing[:-4]] == [
        (7, 3),
        (7, 31),
        (7, 127),
        (8, 3),
    ]


def test_a_forced_kernel_has_no_trial_and_no_fallback(gpu, passing, monkeypatch):
    make_launches_raise(monkeypatch, RuntimeError("no"))
    with ops.use_backend("triton"), pytest.raises(RuntimeError, match=r"^no$"):
        compute(ops, "langevin", gpu)
    assert not passing


def test_the_compiler_takes_verdicts_as_constants_of_symbolic_sizes(gpu, monkeypatch):
    monkeypatch.setattr(Worker, "call", lambda *question: Finding(0.0, question[-2], 50.0))

    @torch.compile(fullgraph=True, dynamic=True, backend="eager")
    def mark(z):
        return z + backend.prefers_reference(z.device, z.shape[0], "langevin", (1, z.shape[1], 1))

    assert [mark(torch.zeros(batch, 5, device=gpu)).max() for batch in (4, 40, 400, 6)] == [0, 0, 1, 0]


@pytest.mark.parametrize(("is_wrong", "pytorch_seconds"), [(False, 5.0), (True, 0.5)])
def test_the_fastest_right_tile_is_chosen_and_pytorch_if_it_is_faster(
    gpu, calls, monkeypatch, is_wrong, pytorch_seconds
):
    now, launched = [0.0], []
    launch, plain = backend.launcher("lstm", gpu).LstmWorkspace.run, reference.lstm_gait_feature

    def timed_launch(space, *arguments):
        launch(space, *arguments)
        # The second candidates: faster forward and slower backward.
        waves = [step.constants for step in space.launches() if "LAYERS" in step.constants]
        launched.append(waves[0]["BLOCK_M"])
        now[0] += 2 - (waves[0]["BLOCK_M"] == 64) + (space.model.learns and waves[-1]["BLOCK_M"] == 32)
        if is_wrong and waves[0]["BLOCK_M"] == 64:
            space.means.mul_(1.01)

    def timed_plain(*arguments, **options):
        now[0] += pytorch_seconds
        return plain(*arguments, **options)

    monkeypatch.setattr("gaitfast.kernels.lstm.LstmWorkspace.run", timed_launch)
    monkeypatch.setattr(reference, "lstm_gait_feature", timed_plain)
    monkeypatch.setattr(kernel_trials, "clock", lambda: now[0])
    monkeypatch.setattr(kernel_trials, "_FRAMES", 1)
    features, lstm, _, _ = clips(2, 1, 3, 4, 1, 2, gpu)
    assert not warned(lambda: ops.lstm_gait_feature(features, lstm))

    verdicts.cache_clear()
    ops.release_memory()
    launched.clear()
    torch.testing.assert_close(ops.lstm_gait_feature(features, lstm), plain(features, lstm))
    assert launched == ([] if is_wrong else [64]) and len(calls) == 1
    ranks = [tiles.offered[layer].index(name) for layer, name in verdicts(gpu).tiles.items()]
    assert ranks == [0 if is_wrong else 1, 0]  # forward, backward


def test_a_layers_tile_is_chosen_once(gpu, calls, monkeypatch):
    def launch(generators, state):
        tiles.lstm(False, 3, 4, 1, "tf32", verdicts(gpu).tiles)
        with fallback._own_autograd(gpu):
            return fallback.langevin(generators, state)

    monkeypatch.setattr("gaitfast.kernels.langevin.langevin", launch)
    tiles.offered.clear()
    tiles.lstm(False, 3, 4, 1, "tf32", {})
    earlier = {layer: names[1] for layer, names in tiles.offered.items()}
    assert kernel_trials.trial("langevin", str(gpu), "float32", (1, 5, 1), 3, earlier).tiles == earlier


@pytest.mark.parametrize("damage", ["", "[1, 2]", "{}", "null", "\udcff", "edited", "folder", "unwritable"])
def test_a_damaged_or_unwritable_cache_only_costs_a_trial(gpu, passing, damage):
    first = Verdicts(gpu)
    first.favour_kernel(*QUESTION)
    if damage == "unwritable":
        first.path.parent.rename(first.path.parent.with_name("elsewhere"))
        first.path.parent.touch()
    elif damage == "folder":
        first.path.unlink()
        first.path.mkdir()
    else:
        text = first.path.read_text().replace("1.0", "3.0") if damage == "edited" else damage
        first.path.write_text(text, errors="surrogateescape")
    second = Verdicts(gpu)
    assert second.favour_kernel(*QUESTION) and second.favour_kernel(*QUESTION) and len(passing) == 2
    assert bool(Verdicts(gpu).trials) == (damage not in ("folder", "unwritable"))


def test_another_version_starts_afresh(gpu, passing, monkeypatch):
    Verdicts(gpu).favour_kernel(*QUESTION)
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert not Verdicts(gpu).trials


def test_ranks_and_threads_share_one_trial_and_lose_none(gpu, monkeypatch):
    made = []
    monkeypatch.setattr(Worker, "call", lambda *question: made.append(time.sleep(0.02)) or PASSED)
    ranks = [Verdicts(gpu) for _ in range(4)]
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda i: ranks[i % 4].favour_kernel(*QUESTION[:3], i % 3), range(24)))
    assert len(made) == len(Verdicts(gpu).trials) == 3


def test_a_real_trial_leaves_the_caller_as_it_was(gpu):
    skip_without_kernel("soft_mask_crop", gpu)
    frames = torch.zeros(1, 9, 8, 3, dtype=torch.uint8, device=gpu)
    state, seen = torch.get_rng_state(), []
    hook = torch.nn.modules.module.register_module_forward_hook(lambda *arguments: seen.append(1))
    with hook, torch.inference_mode(), kernel_trials.computing_in("bfloat16", gpu.type):
        ops.soft_mask_crop(frames, frames[..., 0], torch.tensor([[1.0, 1, 7, 8]]))
        assert torch.is_autocast_enabled(gpu.type) and torch.is_inference_mode_enabled()
    assert torch.equal(state, torch.get_rng_state()) and not seen
    (found,) = Verdicts(gpu).trials.values()
    assert 0 < found["error"] < 1e-6


@pytest.fixture
def ctrl_c():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_worker_outlives_crashes_hangs_and_ctrl_c(monkeypatch, ctrl_c):
    with contextlib.closing(Worker(None)) as process:
        assert process.call("ctypes:string_at", 0) == Finding(failure="the check crashed with SIGSEGV")
        assert process.call("gaitfast.ops.worker:Finding", 0.5) == Finding(0.5)
        with monkeypatch.context() as patch:
            patch.setattr(worker, "_LONGEST_CALL", 1)
            assert process.call("time:sleep", 99) == Finding(failure="the check didn't finish in 1 seconds")
        assert not process.call("signal:raise_signal", signal.SIGKILL).is_lasting  # as when memory runs out

    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt), contextlib.closing(Worker(None)) as process:
        process._child = child = process._start()
        process.call("time:sleep", 99)
    assert child.returncode == -signal.SIGKILL


def test_a_lent_worker_serves_a_bunch_of_checks_and_then_ends(monkeypatch):
    process, children = Worker(None), []
    for linger in (60, 0):
        monkeypatch.setattr(worker, "_LINGER", linger)
        with process.lent():
            assert process.call("gaitfast.ops.worker:Finding", 0.5) == Finding(0.5)
            children.append(process._child)
    process._closer.join()
    assert children[0] is children[1] and children[0].poll() is not None


def test_reasons_name_no_path(monkeypatch):
    monkeypatch.setenv("HOME", "/users/Ann Lee")
    error = RuntimeError("['/usr/bin/gcc', '/users/Ann Lee/x.c', '-I/opt/ann/include'] at a / b\n and 1/2")
    assert (
        worker.finding_of(error).failure == "RuntimeError: ['<path>', '<path>', '-I<path>'] at a / b and 1/2"
    )


def test_the_selftest_replaces_the_failures_on_record(gpu, calls, monkeypatch):
    monkeypatch.setattr(selftest, "_plan", lambda: [("lstm_gait_feature", gpu, "float32")])
    for factor in (1.01, 1):
        spoil_result(monkeypatch, "lstm_gait_feature", lambda result, factor=factor: result * factor)
        assert CliRunner().invoke(app, ["selftest"]).exit_code == (factor != 1)
        assert list(Verdicts(gpu).failures) == ["lstm_gait_feature"] * (factor != 1)
