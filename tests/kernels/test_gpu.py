"""What only a GPU shows: graphs, streams, TF32 and the papers' sizes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gaitfast import ops
from gaitfast.ops import reference
from tests.ops.problems import chains, clips, generator, in_float64, relative_error

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def on_triton():
    with ops.use_backend("triton"):
        yield


def small_chains(count=3):
    return chains([generator([10, 32, 16, 1]) for _ in range(2)], count, "cuda")


def loss_and_gradients(op, features, lstm, classifier, labels, **options):
    loss = op(features.requires_grad_(), lstm, classifier, labels, **options)
    gradients = torch.autograd.grad(loss, [features, *lstm.parameters(), *classifier.parameters()])
    return [loss.detach(), *gradients]


def on_gpu_in_float64(*things):
    return [[m.cuda() for m in t] if isinstance(t, list) else t.cuda() for t in in_float64(*things)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("views", "count"), [(1, 1), (11, 32), (2, 601)])
def test_langevin_at_the_papers_size_is_as_accurate_as_pytorch_and_repeats(views, count, dtype):
    problem = chains([generator([100, 512, 256, 128, 64, 1]) for _ in range(views)], count, "cuda")
    settings = {"steps": 1, "noise": 0.0, "seed": 0}
    exact = reference.langevin(*on_gpu_in_float64(*problem), **settings) - problem[0]
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        ours, *again = (ops.langevin(*problem, **settings) for _ in range(4))
        theirs = reference.langevin(*problem, **settings)
    assert all(torch.equal(ours, repeat) for repeat in again)
    assert relative_error(ours - problem[0], exact) < 2 * relative_error(theirs - problem[0], exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("sizes", [(32, 20, 32, 256, 3, 74), (130, 31, 32, 256, 3, 5153)])
def test_lstm_at_the_papers_size_is_as_accurate_as_pytorch_and_repeats(sizes, dtype):
    problem = clips(*sizes, "cuda")
    exact = loss_and_gradients(reference.lstm_identity_loss, *on_gpu_in_float64(*problem))
    with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
        ours, *again = (loss_and_gradients(ops.lstm_identity_loss, *problem) for _ in range(4))
        theirs = loss_and_gradients(reference.lstm_identity_loss, *problem)
    assert all(all(map(torch.equal, ours, repeat)) for repeat in again)
    assert max(map(relative_error, ours, exact)) < 2 * max(map(relative_error, theirs, exact))


def test_a_chain_never_waits_for_the_gpu():
    problem = small_chains()
    ops.langevin(*problem)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = ops.langevin(*problem), ops.langevin(*problem, seed=3, sigma=0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(z.isfinite().all() for z in result)


def test_a_callers_graph_sees_new_inputs_and_outlives_our_buffers():
    chain, batch = small_chains(), clips(3, 4, 5, 7, 2, 11, "cuda")
    lengths = torch.tensor([4, 2, 3], device="cuda")

    def work():
        return [
            ops.langevin(*chain, steps=3, seed=1),
            *loss_and_gradients(ops.lstm_identity_loss, *batch, lengths=lengths),
        ]

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        captured = work()
    ops.release_memory()
    torch.cuda.empty_cache()
    for tensor in (chain[0], chain[1][0][0].weight, batch[0], batch[1].weight_hh_l1):
        tensor.data.mul_(0.5)
    graph.replay()
    assert all(map(torch.equal, captured, work()))

    for tensor, bad in ((batch[3], 10**12), (batch[3], -1), (lengths, 5), (lengths, 0)):
        good, tensor[1] = tensor[1].item(), bad
        graph.replay()
        assert captured[1].isnan()
        tensor[1] = good


def test_threads_and_streams_keep_apart():
    problems = [
        (small_chains(), clips(3, 4, 5, 7, 2, 11, "cuda"), stream)
        for stream in (None, None, *(torch.cuda.Stream() for _ in "ab"))
    ]

    def work(problem):
        chain, batch, stream = problem
        with torch.cuda.stream(stream), torch.no_grad():
            return [
                (ops.langevin(*chain, steps=3, seed=1), ops.lstm_identity_loss(*batch)) for _ in range(10)
            ]

    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, problems))
    torch.cuda.synchronize()
    for (chain, batch, _), repeats in zip(problems, results, strict=True):
        expected = work((chain, batch, None))[0]
        assert all(all(map(torch.equal, repeat, expected)) for repeat in repeats)


def test_a_capture_leaves_random_numbers_and_cached_memory_alone_even_if_it_fails():
    from gaitfast.kernels import graphs

    x = torch.zeros(2**24, device="cuda")[:1].clone()
    state, reserved = torch.cuda.get_rng_state(), torch.cuda.memory_reserved()
    graphs._capture(lambda: x.add_(1)).replay()
    with pytest.raises(ZeroDivisionError):
        graphs._capture(lambda: (x.add_(1), 1 / 0))
    assert torch.equal(state, torch.cuda.get_rng_state()) and torch.cuda.memory_reserved() >= reserved
    assert x == 1 and torch.rand(1, device="cuda") < 1


def test_runs_among_the_compilers_own_graphs():
    z, generators, targets = small_chains()

    def work(z):
        return ops.langevin(z.sin(), generators, targets, steps=2, seed=1).cos()

    compiled = torch.compile(work, fullgraph=True, mode="reduce-overhead")
    for scale in range(4):
        torch.testing.assert_close(compiled(z * scale), work(z * scale), atol=1e-3, rtol=0)


def test_release_memory_returns_the_buffers():
    problem = small_chains()
    ops.release_memory()
    before = torch.cuda.memory_allocated()
    ops.langevin(*problem, steps=1)
    assert torch.cuda.memory_allocated() > before
    ops.release_memory()
    assert torch.cuda.memory_allocated() == before
