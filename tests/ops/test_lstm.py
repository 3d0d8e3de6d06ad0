"""What holds on every back end."""

import pytest
import torch
from torch import nn

from gaitfast import ops
from gaitfast.ops import reference
from tests.ops.problems import clips, in_float64, relative_error

# clips, frames, inputs, hidden, layers, classes
SIZES = [
    (1, 1, 1, 1, 1, 2),
    (3, 4, 5, 7, 2, 11),
    (19, 3, 32, 16, 3, 74),
    (2, 2, 70, 67, 4, 130),
    (97, 2, 3, 9, 2, 3),
]


def with_gradients(op, features, lstm, *rest, **options):
    """The op's value and the gradients of a fixed mix of it."""
    modules = [part for part in (lstm, *rest) if isinstance(part, nn.Module)]
    value = op(features.requires_grad_(), lstm, *rest, **options)
    mix = torch.arange(value.numel(), device=value.device).view(value.shape) % 5 - 1.5
    inputs = [features, *(parameter for module in modules for parameter in module.parameters())]
    return [value, *torch.autograd.grad((value * mix).sum(), inputs)]


def errors(name, *problem, run=None, **options):
    """Against float64, of the value and of each gradient."""
    results = with_gradients(run or getattr(ops, name), *problem, **options)
    options = dict(zip(options, in_float64(*options.values()), strict=True))
    expected = with_gradients(getattr(reference, name), *in_float64(*problem), **options)
    return torch.tensor([relative_error(*pair) for pair in zip(results, expected, strict=True)])


def test_reference_is_equation_9():
    features, lstm, classifier, labels = clips(3, 5, 4, 6, 2, 7)
    lengths, total = torch.tensor([5, 1, 3]), 0
    for clip, label, length in zip(features, labels, lengths, strict=True):
        outputs = lstm(clip[:length])[0]
        for t in range(1, length + 1):
            total -= t**2 * classifier(outputs[:t].mean(0)).log_softmax(0)[label] / length / 3
    torch.testing.assert_close(
        reference.lstm_identity_loss(features, lstm, classifier, labels, lengths=lengths), total
    )


@pytest.mark.parametrize("sizes", SIZES)
def test_loss_matches_float64(device, sizes):
    assert errors("lstm_identity_loss", *clips(*sizes, device)).max() < 1e-5


@pytest.mark.parametrize("sizes", SIZES[:3])
def test_feature_matches_float64(device, sizes):
    assert errors("lstm_gait_feature", *clips(*sizes, device)[:2]).max() < 1e-5


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("per_clip", [True, False])
def test_padding_enters_nothing(device, batch_first, per_clip):
    features, *rest = clips(3, 4, 5, 7, 2, 11, device, batch_first=batch_first)
    lengths = torch.tensor([2, 4, 1], device=device)
    is_padding = torch.arange(4, device=device) >= lengths[:, None]
    features = features.detach().masked_fill(
        (is_padding if batch_first else is_padding.T)[..., None], torch.nan
    )
    weights = (
        torch.rand(3, 4).to(device).masked_fill(is_padding, torch.nan)
        if per_clip
        else torch.rand(4).to(device)
    )
    assert errors("lstm_identity_loss", features, *rest, lengths=lengths, step_weights=weights).max() < 1e-5
    assert errors("lstm_gait_feature", features, rest[0], lengths=lengths).max() < 1e-5


def test_takes_any_strides_and_modules_without_biases(device):
    features, lstm, _, labels = clips(3, 4, 5, 7, 2, 11, device, bias=False)
    classifier = nn.Linear(7, 11, bias=False).to(device)
    classifier.weight.data = classifier.weight.data.T.contiguous().T
    features = features.detach().permute(2, 0, 1).contiguous().permute(1, 2, 0)
    labels, lengths = labels.repeat_interleave(2)[::2], torch.tensor([4, 0, 2, 0, 3], device=device)[::2]
    assert errors("lstm_identity_loss", features, lstm, classifier, labels, lengths=lengths).max() < 1e-5


def test_large_logits_stay_finite(device):
    features, lstm, classifier, labels = clips(3, 2, 5, 7, 1, 11, device)
    classifier.bias.data.normal_(0, 200)
    assert errors("lstm_identity_loss", features, lstm, classifier, labels).max() < 1e-4


def test_calls_keep_no_state_between_them(device):
    features, lstm, classifier, labels = clips(3, 3, 5, 7, 2, 11, device)
    loss = ops.lstm_identity_loss(features, lstm, classifier, labels)
    (first,) = torch.autograd.grad(loss, features, retain_graph=True)
    for lengths in (torch.tensor([1, 2, 3], device=device), None):
        lstm.weight_hh_l1.data.mul_(-2)
        assert (
            errors(
                "lstm_identity_loss", features.detach() * 2, lstm, classifier, labels, lengths=lengths
            ).max()
            < 1e-5
        )
    assert torch.equal(torch.autograd.grad(loss, features)[0], first)


def test_without_gradients_gives_the_same_loss(device):
    problem = clips(3, 3, 5, 7, 2, 11, device)
    with torch.inference_mode():
        quiet = ops.lstm_identity_loss(*problem)
    with torch.no_grad():
        assert torch.equal(ops.lstm_identity_loss(*problem), quiet)
    torch.testing.assert_close(ops.lstm_identity_loss(*problem), quiet)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_error_is_within_twice_pytorchs(device, dtype):
    problem = clips(8, 6, 16, 32, 2, 11, device)
    # cuDNN runs in float16 whichever type autocast asks for, so the yardstick is a cast module.
    low = [part.to(device, dtype) for part in in_float64(*problem[:3])]
    theirs = with_gradients(reference_in(dtype), *low, problem[3])
    exact = with_gradients(reference.lstm_identity_loss, *in_float64(*problem))
    yardstick = max(relative_error(*pair) for pair in zip(theirs, exact, strict=True))
    run = torch.autocast(device.type, dtype)(ops.lstm_identity_loss)
    assert errors("lstm_identity_loss", *problem, run=run).max() < 2 * yardstick


def reference_in(dtype):
    def run(features, lstm, classifier, labels):
        return reference.lstm_identity_loss(
            features, lstm, lambda means: classifier(means.to(dtype)).float(), labels
        )

    return run


@pytest.mark.parametrize("weight", [1e-9, 1e9])
def test_float16_gradients_survive_any_scale_of_loss(device, weight):
    run = torch.autocast(device.type, torch.float16)(ops.lstm_identity_loss)
    weights = torch.full((3,), weight, device=device)
    assert (
        errors("lstm_identity_loss", *clips(3, 3, 5, 7, 2, 11, device), run=run, step_weights=weights).max()
        < 5e-3
    )


def test_opcheck(device):
    features, lstm, classifier, labels = clips(2, 2, 3, 4, 1, 5, device)
    batch = (features, list(lstm.parameters()), torch.tensor([2, 1], device=device), torch.float32, None)
    identities = (classifier.weight, classifier.bias, labels, None)
    torch.library.opcheck(torch.ops.gaitfast.lstm_identity_loss.default, (True, *batch, *identities))
    torch.library.opcheck(torch.ops.gaitfast.lstm_gait_feature.default, batch)


def test_compiles_whole(device):
    torch.compiler.reset()
    problem = clips(2, 2, 3, 4, 2, 5, device)
    with torch._dynamo.config.patch(allow_rnn=True):
        for name, count in (("lstm_identity_loss", 4), ("lstm_gait_feature", 2)):
            run = torch.compile(getattr(ops, name), fullgraph=True, backend="aot_eager")
            assert errors(name, *problem[:count], run=run).max() < 1e-5


def test_projections_run_through_the_reference():
    with pytest.warns(UserWarning, match="projections"):
        assert errors("lstm_identity_loss", *clips(2, 3, 4, 6, 2, 5, proj_size=3)).max() < 1e-5


def test_dropout_is_applied_only_in_training(device):
    features, lstm, _, _ = clips(2, 3, 4, 6, 2, 5, device, dropout=0.5)
    assert not torch.equal(ops.lstm_gait_feature(features, lstm), ops.lstm_gait_feature(features, lstm))
    assert errors("lstm_gait_feature", features, lstm.eval()).max() < 1e-5


@pytest.mark.parametrize("batch_first", [True, False])
def test_bidirectional_feature_is_that_of_each_clip_alone(batch_first):
    features, lstm, _, _ = clips(3, 5, 4, 6, 2, 5, bidirectional=True)
    lstm.batch_first, lengths = batch_first, torch.tensor([2, 4, 1])
    expected = torch.stack([lstm(clip[:n])[0].mean(0) for clip, n in zip(features, lengths, strict=True)])
    padded = features.masked_fill((torch.arange(5) >= lengths[:, None])[..., None], torch.nan)
    with pytest.warns(UserWarning, match="bidirectional"):
        found = ops.lstm_gait_feature(
            padded if batch_first else padded.transpose(0, 1), lstm, lengths=lengths
        )
    torch.testing.assert_close(found, expected)
    inputs = [features, *lstm.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in (found, expected)))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"labels": torch.tensor([0, 5])}, "labels"),
        ({"labels": torch.tensor([-1, 0])}, "labels"),
        ({"labels": torch.zeros(2)}, "labels"),
        ({"labels": torch.arange(3)}, "labels"),
        ({"lengths": torch.tensor([0, 3])}, "lengths"),
        ({"lengths": torch.tensor([1, 4])}, "lengths"),
        ({"lengths": [1, 2]}, "lengths"),
        ({"step_weights": torch.ones(4)}, "step_weights"),
        ({"features": torch.zeros(2, 3, 5)}, "features"),
        ({"features": torch.zeros(2, 0, 4)}, "features"),
        ({"features": torch.zeros(2, 3, 4).double()}, "features"),
        ({"lstm": nn.GRU(4, 6)}, "lstm"),
        ({"lstm": nn.LSTM(4, 6, batch_first=True).double()}, "lstm.weight_ih_l0"),
        ({"lstm": nn.LSTM(4, 6, bidirectional=True)}, "bidirectional"),
        ({"classifier": nn.Linear(5, 5)}, "classifier"),
    ],
)
def test_errors_name_the_argument(change, named):
    arguments = dict(zip(("features", "lstm", "classifier", "labels"), clips(2, 3, 4, 6, 1, 5), strict=True))
    with pytest.raises((TypeError, ValueError), match=named):
        ops.lstm_identity_loss(**{**arguments, **change})


def train_one_rank(rank, rendezvous):
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    features, lstm, classifier, labels = clips(3, 4, 5, 7, 2, 11)
    model = nn.parallel.DistributedDataParallel(ops.LstmIdentityLoss(lstm, classifier))
    start = nn.utils.parameters_to_vector(model.parameters())
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        model(features, labels).backward()
        optimiser.step()
    mine = nn.utils.parameters_to_vector(model.parameters()).detach()
    both = [torch.empty_like(mine) for _ in range(2)]
    torch.distributed.all_gather(both, mine)
    assert torch.equal(*both) and not torch.equal(mine, start)
    torch.distributed.destroy_process_group()


def test_two_ranks_stay_equal(tmp_path):
    torch.multiprocessing.spawn(train_one_rank, (tmp_path / "rendezvous",), nprocs=2)
