"""What is particular to the C++ kernel: its blocks, waves, teams of threads and elementary functions."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gaitfast import ops
from gaitfast.ops import backend, reference
from tests.ops.problems import clips, in_float64, relative_error
from tests.ops.test_lstm import errors, with_gradients

needs_bfloat16 = pytest.mark.skipif("avx512bf16" not in backend.INSTRUCTION_SETS, reason="needs AVX-512 BF16")


@pytest.fixture
def set_threads(monkeypatch):
    """Of our kernels only."""
    return lambda threads: monkeypatch.setattr(torch, "get_num_threads", lambda: threads)


def ragged(*sizes):
    """A problem, and lengths that leave its last frame to padding."""
    return clips(*sizes), torch.randint(1, sizes[1], sizes[:1])


def assert_both_ops_match(problem, lengths, tolerance=1e-5, wrap=lambda op: op):
    for name, arguments in (("lstm_identity_loss", problem), ("lstm_gait_feature", problem[:2])):
        assert errors(name, *arguments, run=wrap(getattr(ops, name)), lengths=lengths).max() < tolerance


# clips, frames, inputs, hidden, layers, classes
BLOCKED = {
    "several waves": (151, 40, 3, 9, 2, 5),
    "deeper than a block": (3, 4, 531, 523, 1, 3),
    "several blocks of logits": (23, 14, 3, 5, 1, 30_011),
    "many clips a step": (500, 3, 4, 17, 2, 3),
    "one step": (2100, 2, 3, 5, 2, 3),
}


@pytest.mark.parametrize("sizes", BLOCKED.values(), ids=BLOCKED)
def test_blocks(isa, set_threads, sizes):
    set_threads(2)
    assert_both_ops_match(*ragged(*sizes))


@needs_bfloat16
@pytest.mark.parametrize("sizes", BLOCKED.values(), ids=BLOCKED)
def test_blocks_in_bfloat16(sizes):
    # Each of a few products in a row rounds both operands to 8 bits.
    assert_both_ops_match(*ragged(*sizes), tolerance=4 * 2**-8, wrap=torch.autocast("cpu", torch.bfloat16))


@needs_bfloat16
def test_autocast_takes_bfloat16():
    features, lstm, _, _ = clips(3, 4, 5, 7, 2, 11)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = ops.lstm_gait_feature(features, lstm)
    assert not torch.equal(rounded, ops.lstm_gait_feature(features, lstm))


@pytest.mark.parametrize("threads", [2, 3, 8, 12])
@pytest.mark.parametrize("sizes", [(1, 9, 5, 300, 2, 7), (14, 6, 70, 150, 2, 90), (90, 6, 9, 50, 3, 7)])
def test_threads_change_no_bit(set_threads, threads, sizes):
    problem, lengths = ragged(*sizes)
    set_threads(1)
    expected = with_gradients(ops.lstm_identity_loss, *problem, lengths=lengths)
    set_threads(threads)
    assert all(map(torch.equal, with_gradients(ops.lstm_identity_loss, *problem, lengths=lengths), expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["lstm_identity_loss", "lstm_gait_feature"])
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((5, 4, 3, 19, 3, 7), {"dropout": 0.3, "batch_first": False}),
        ((151, 40, 3, 9, 2, 5), {"dropout": 0.5}),  # several waves
        ((14, 6, 70, 150, 2, 9), {"dropout": 1.0}),
    ],
)
def test_dropout_has_pytorchs_masks_for_the_same_seed(isa, set_threads, name, sizes, options):
    set_threads(3)
    problem = clips(*sizes, **options)[: 4 if name == "lstm_identity_loss" else 2]
    lengths, results = torch.randint(1, sizes[1], sizes[:1]), []
    for side, arguments in ((ops, problem), (reference, in_float64(*problem))):
        torch.manual_seed(1)
        results.append([*with_gradients(getattr(side, name), *arguments, lengths=lengths), torch.rand(1)])
    assert max(map(relative_error, *results)) < 1e-5


def test_dropout_keeps_the_right_share_of_units_independently():
    """The second layer passes on each unit of the first, so that a dropped one gives 0."""
    features, lstm, _, _ = clips(4000, 1, 3, 8, 2, 2, dropout=0.3, bias=False)
    lstm.weight_ih_l1.data = torch.eye(8).repeat(4, 1)
    with torch.profiler.profile() as profile:
        is_dropped = (ops.lstm_gait_feature(features, lstm) == 0).float()
    assert "gaitfast::lstm_gait_feature" in {event.name for event in profile.events()}
    standard_error = (0.3 * 0.7 / 4000) ** 0.5
    assert (is_dropped.mean(0) - 0.3).abs().max() < 4 * standard_error
    assert (is_dropped.T.corrcoef() - torch.eye(8)).abs().max() < 4 / 4000**0.5


def test_calls_from_several_threads(set_threads):
    set_threads(2)
    problems = [clips(5 + index, 6, 9, 100, 2, 7) for index in range(3)]

    def run(problem):
        return torch.cat([part.flatten() for part in with_gradients(ops.lstm_identity_loss, *problem)])

    with ThreadPoolExecutor(3) as pool:
        assert all(map(torch.equal, pool.map(run, problems * 3), map(run, problems * 3)))


def test_nan_stays_in_its_clip_and_its_call(isa):
    problem, lengths = ragged(5, 4, 3, 19, 2, 7)
    spoiled = problem[0].detach().clone()
    spoiled[2, 0, 1] = math.nan
    assert ops.lstm_gait_feature(spoiled, problem[1]).isnan().any(1).tolist() == [0, 0, 1, 0, 0]
    assert ops.lstm_identity_loss(spoiled.requires_grad_(), *problem[1:]).isnan()
    assert_both_ops_match(problem, lengths)


@pytest.mark.parametrize("gate", ["input", "candidate"])
def test_sigmoid_and_tanh_are_accurate_to_a_few_roundings(isa, gate):
    """One cell whose other gates are saturated gives tanh(sigmoid(x)) or tanh(tanh(x))."""
    magnitudes = torch.cat([torch.logspace(-20, 0, 500), torch.linspace(1, 60, 1500)])
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([0, 90, 1e30])])
    _, lstm, _, _ = clips(1, 1, 1, 1, 1, 2)
    is_probed = torch.tensor([gate == "input", False, gate == "candidate", False])
    lstm.weight_ih_l0.data = is_probed.float()[:, None]
    lstm.bias_ih_l0.data = 100.0 * ~is_probed
    lstm.bias_hh_l0.data.zero_()
    expected = (x.double().sigmoid() if gate == "input" else x.double().tanh()).tanh()
    outputs = ops.lstm_gait_feature(x[:, None, None], lstm)[:, 0].double()
    torch.testing.assert_close(outputs, expected, rtol=4 * torch.finfo().eps, atol=0)


def test_confident_loss_keeps_its_precision(isa):
    features, lstm, classifier, labels = clips(3, 2, 5, 7, 1, 11)
    classifier.bias.data[4] = 18
    classifier.bias.data[7] = -math.inf
    assert errors("lstm_identity_loss", features, lstm, classifier, labels.fill_(4)).max() < 1e-5


def test_gradients_of_a_retained_graph_are_copies():
    features, lstm, classifier, labels = clips(3, 2, 5, 7, 1, 11)
    loss = ops.lstm_identity_loss(features, lstm, classifier, labels)
    loss.backward(retain_graph=True)
    once = classifier.bias.grad.clone()
    classifier.bias.grad.mul_(3)
    loss.backward()
    torch.testing.assert_close(classifier.bias.grad, 4 * once)
