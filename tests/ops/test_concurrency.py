"""Every op from several Python threads, after a fork, and under signals."""

import contextlib
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

from gaitfast import ops
from gaitfast.ops import backend
from gaitfast.ops.matmul import matmul
from gaitfast.ops.native import native
from gaitfast.ops.norm import norm_activate
from gaitfast.ops.pool import pool_walks
from tests.ops import test_conv, test_crop, test_lstm
from tests.ops.problems import batch_norm, chains, clips, generator

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*deadlocks")


@pytest.fixture(autouse=True)
def two_native_threads(threads):
    threads(2)
    with ops.use_backend(backend.INSTRUCTION_SETS[-1]):
        yield


@pytest.fixture
def calls():
    """For each op, a function that gives its results and gradients. All are large enough for two threads."""
    chain, clip = chains([generator([7, 20, 10, 1]) for _ in range(2)], 9), clips(8, 6, 9, 100, 2, 7)
    down = test_conv.problem("conv_down", 5, 20, 9, 8, 8)
    up = test_conv.problem("conv_up", 8, 3, 16, 32, 32)  # its result is in recycled memory
    scene, norm, factors = test_crop.scene(40), batch_norm(9), torch.randn(2, 70, 70)
    maps = torch.randn(4, 20, 9, 8, 11)
    return [
        lambda: [ops.langevin(*chain, steps=3, seed=1)],
        lambda: test_lstm.with_gradients(ops.lstm_identity_loss, *clip),
        lambda: test_lstm.with_gradients(ops.lstm_gait_feature, *clip[:2]),
        lambda: [ops.soft_mask_crop(*scene)],
        lambda: test_conv.with_gradients(ops.conv_down, *down),
        lambda: test_conv.with_gradients(ops.conv_up, *up),
        lambda: test_conv.with_gradients(lambda x: norm_activate(x, norm, 0.2), down[0]),
        lambda: test_conv.with_gradients(matmul, *factors),
        lambda: test_conv.with_gradients(lambda x: ops.pool_strips(x, [1, 4]), maps),
        lambda: [pool_walks(maps, 3, 2)],
    ]


def results_of(call):
    return [tensor.detach() for tensor in call()]


def test_threads_that_share_modules_get_the_same_bits(calls):
    def run(call):
        ops.release_memory()
        return results_of(call)

    expected = list(map(results_of, calls))
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=[2]) as pool:
        torch.testing.assert_close(list(pool.map(run, calls * 4)), expected * 4, rtol=0, atol=0)


def test_back_end_blocks_can_end_in_any_order():
    cpu, first, second = torch.device("cpu"), contextlib.ExitStack(), contextlib.ExitStack()
    before = backend.select(cpu)
    first.enter_context(ops.use_backend("reference"))
    second.enter_context(ops.use_backend("portable"))
    first.close()
    assert backend.select(cpu) == "portable"
    second.close()
    assert backend.select(cpu) == before


@contextlib.contextmanager
def repeating(work):
    """Runs `work` again and again in another thread."""

    def repeat():
        while not done.wait(1e-4):
            work()

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        repeated = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeated.result()


def test_workers_forked_while_another_thread_runs_an_op(calls, threads, monkeypatch):
    # Once autograd has started threads for a GPU, PyTorch refuses any backward pass after a fork.
    monkeypatch.setattr(torch.autograd, "grad", lambda *_: ())
    expected_on_two = list(map(results_of, calls))
    threads(1)
    expected = list(map(results_of, calls))
    threads(2)
    loader = DataLoader(
        calls, None, num_workers=2, collate_fn=results_of, multiprocessing_context="fork", timeout=120
    )
    with repeating(calls[0]):
        batches = iter(loader)
    torch.testing.assert_close(list(batches), expected, rtol=0, atol=0)
    torch.testing.assert_close(list(map(results_of, calls)), expected_on_two, rtol=0, atol=0)


def test_a_forked_child_that_keeps_torchs_threads_does_not_wait_for_them(calls):
    (expected,) = calls[0]()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(120)
        try:
            os._exit(not torch.equal(calls[0]()[0], expected))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


KERNELS = [
    *("langevin", "lstm", "crop_cpu", "convolve", "conv_weight_gradient"),
    *("activate", "differentiate_norm", "matmul", "pool", "pool_walks"),
]


def test_every_kernel_releases_the_gil(calls, monkeypatch):
    """With a long switch interval, another thread can tick only while the caller lets go of the GIL."""
    ticks, released = [], set()

    def watch(name, kernel):
        def watched(*args, **options):
            before = len(ticks)
            result = kernel(*args, **options)
            if len(ticks) > before:
                released.add(name)
            return result

        monkeypatch.setattr(native, name, watched)

    for name in KERNELS:
        watch(name, getattr(native, name))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        with repeating(lambda: ticks.append(None)):
            for _ in range(300):
                for call in calls if released != set(KERNELS) else ():
                    call()
    finally:
        sys.setswitchinterval(interval)
    assert released == set(KERNELS)


@contextlib.contextmanager
def signalled(handler, seconds, again=0):
    """Calls `handler` after so much CPU time."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, again)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("name", [backend.INSTRUCTION_SETS[-1], "reference"])
def test_an_endless_chain_is_interrupted_and_leaves_no_trace(name):
    problem = chains([generator([7, 20, 10, 1])], 9)
    with ops.use_backend(name):
        expected = ops.langevin(*problem, steps=3, seed=1)
        with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler, 0.1):
            ops.langevin(*problem, steps=2**60)
        assert torch.equal(ops.langevin(*problem, steps=3, seed=1), expected)


def test_handlers_run_during_a_chain_and_change_no_bit():
    z, views, targets = chains([generator([7, 20, 10, 1]) for _ in range(2)], 9)
    handled, steps = [], 100

    def handler(*_):
        handled.append(ops.langevin(z, views, targets, steps=1))

    # Signals that wait for the kernel's end are handled once, so more prove that it paused.
    while len(handled) < 3:
        steps *= 2
        assert steps < 10**6
        handled.clear()
        with signalled(handler, 0.03, 0.03):
            result = ops.langevin(z, views, targets, steps=steps, seed=1)
    for first in range(0, steps, 100):
        z = ops.langevin(z, views, targets, steps=100, seed=1, first_step=first)
    assert torch.equal(result, z)
