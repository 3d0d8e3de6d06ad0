import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

from gaitfast import ops
from gaitfast.models.gaitnet.losses import metric_loss
from gaitfast.models.gaitnet.network import GaitNet
from gaitfast.models.gaitnet.rows import pool_clips, pool_rows
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.whitening import LowRankWhitening
from gaitfast.ops.pool import pool_walks
from tests.ops.problems import relative_error
from tests.toy import SETTINGS


def toy(**changes):
    return GaitNetSettings(**SETTINGS["gaitnet"] | changes)


@pytest.mark.parametrize(("channels", "columns"), [(1, 32), (3, 48)])
def test_the_losses_are_the_papers_equations(channels, columns):
    model = GaitNet(toy(columns=columns, row_size=0, colour_path=False), channels, 5).eval()
    clips, labels = torch.rand(4, 3, channels, 64, columns), torch.tensor([2, 2, 4, 4])
    t1, t2 = torch.tensor([2, 0]), torch.tensor([1, 2])
    losses, _ = model(clips, labels, t1, t2)

    features = [model.encoder(clip) for clip in clips]
    reconstruction = [
        (model.decoder(torch.cat([f[a, :5], f[b, 5:]])[None]) - clip[b]).square().sum()
        for f, clip in zip(features, clips, strict=True)
        for a, b in zip(t1, t2, strict=True)
    ]
    similarity = [
        (features[i][:, 5:].mean(0) - features[i + 1][:, 5:].mean(0)).square().sum() for i in (0, 2)
    ]
    identity = [
        t**2 * F.cross_entropy(model.identity.classifier(model.identity.lstm(f[:t, 5:])[0].mean(0)), label)
        for f, label in zip(features, labels, strict=True)
        for t in (1, 2, 3)
    ]
    expected = {
        "identity": torch.stack(identity).mean(),
        "reconstruction": 0.1 * torch.stack(reconstruction).mean(),
        "similarity": 0.005 * torch.stack(similarity).mean(),
    }
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)


def test_the_papers_sizes():
    with torch.device("meta"):
        model = GaitNet(GaitNetSettings.paper(), 3, 74)
    weights = [list(weight.shape[:2]) for weight in model.encoder.parameters() if weight.dim() > 1]
    assert weights == [[64, 3], [128, 64], [256, 128], [512, 256], [320, 4096]]
    lstm = model.identity.lstm
    assert (lstm.input_size, lstm.hidden_size, lstm.num_layers) == (32, 256, 3)
    assert model.parts == {"lstm": 256} and model.colours is None and not model.whitenings


def batch(channels=1):
    return (
        torch.rand(4, 3, channels, 64, 48),
        torch.tensor([2, 2, 4, 4]),
        torch.tensor([2]),
        torch.tensor([1]),
    )


@pytest.mark.parametrize(
    ("loss", "summary"),
    [("single", lambda outputs: outputs[:, -1]), ("averaged", lambda outputs: outputs.mean(1))],
)
def test_the_other_identity_losses_are_equations_6_and_8(loss, summary):
    model, (clips, labels, t1, t2) = GaitNet(toy(identity_loss=loss), 1, 5).eval(), batch()
    outputs, _ = model.identity.lstm(torch.stack([model.encoder(clip)[:, 5:] for clip in clips]))
    expected = F.cross_entropy(model.identity.classifier(summary(outputs)), labels)
    torch.testing.assert_close(model(clips, labels, t1, t2)[0]["identity"], expected)


@pytest.mark.parametrize(
    ("changes", "absent"),
    [
        ({}, set()),
        ({"reconstruction_weight": 0, "similarity_weight": 0}, {"reconstruction", "similarity"}),
        ({"similarity_weight": 0}, {"similarity"}),
        ({"identity_loss": "single", "row_size": 0}, {"metric"}),
        ({"identity_loss": "averaged"}, set()),
        ({"identity_loss": "autoencoder"}, set()),
    ],
)
def test_an_ablation_trains_every_weight_that_it_leaves_unfrozen(changes, absent):
    model = GaitNet(toy(**changes), 3, 5)
    losses, rows = model(*batch(3))
    if rows is not None:
        losses["metric"] = metric_loss(rows, batch(3)[1], 0.1)
    assert set(losses) == {"identity", "reconstruction", "similarity", "metric"} - absent
    sum(losses.values()).backward()
    for name, weight in model.named_parameters():
        assert weight.requires_grad == (weight.grad is not None and bool(weight.grad.any())), name


def test_the_metric_loss_is_each_rows_choice_of_the_subjects_other_clips():
    rows, labels = F.normalize(torch.randn(6, 3, 4), dim=2), [0, 0, 1, 1, 0, 0]
    by_clip = []
    for clip, label in enumerate(labels):
        others = [other for other in range(6) if other != clip]
        shares = ((rows[others] * rows[clip]).sum(2) / 0.2).log_softmax(0)
        by_clip.append(-shares[[labels[other] == label for other in others]].mean())
    torch.testing.assert_close(metric_loss(rows, torch.tensor(labels), 0.2), torch.stack(by_clip).mean())


def test_whitening_removes_a_nuisance_that_unseen_subjects_share():
    labels, views = torch.arange(20).repeat_interleave(2), torch.tensor([-1.0, 1.0]).repeat(20)
    nuisance, offset = torch.randn(2, 64)
    features = F.normalize(torch.randn(20, 64)[labels] + 3 * views[:, None] * nuisance + 3 * offset)
    whitening = LowRankWhitening(64)
    whitening.fit(features[:20], labels[:20])

    def across_views(unseen):
        return (unseen[0::2] * unseen[1::2]).sum(1).mean()

    assert across_views(features[20:]) < 0.4 and across_views(whitening(features[20:])) > 0.8


def test_a_feature_ignores_the_walking_direction_and_gives_the_lstm_its_share():
    model, clips = GaitNet(toy(lstm_share=0.3), 1, 5).eval(), batch()[0]
    features = model.describe(clips)
    torch.testing.assert_close(model.describe(clips.flip(-1)), features)
    shares = [part.square().sum(1) for part in features.split(list(model.parts.values()), 1)]
    torch.testing.assert_close(shares, [torch.full([4], 0.3), torch.full([4], 0.7)])


def test_rows_have_the_order_of_channels_that_stored_runs_expect():
    maps = torch.randn(2, 6, 5, 3, 4)
    over_time = torch.cat([maps.amax(1), maps.mean(1)], 1)
    torch.testing.assert_close(pool_clips(maps), torch.cat([over_time.amax(3), over_time.mean(3)], 1).mT)


def test_a_walk_of_one_clip_is_pooled_as_in_training():
    maps = torch.randn(2, 6, 5, 3, 4)
    torch.testing.assert_close(pool_rows(pool_walks(maps.movedim(2, 4), 6, 1)), pool_clips(maps))


def test_a_walk_gives_the_encoders_poses():
    model, clips = GaitNet(toy(), 1, 5), batch()[0]
    model(*batch())  # moves the norms' statistics
    expected = model.eval().encoder(clips[:, ::2].flatten(0, 1))[:, 5:]
    torch.testing.assert_close(model.scan(clips)[1].flatten(0, 1), expected)


def test_a_step_on_the_kernels_has_pytorchs_gradients():
    model, inputs = GaitNet(toy(), 1, 5), batch()

    def gradients():
        terms, rows = model(*inputs)
        loss = sum(terms.values()) + metric_loss(rows, inputs[1], 0.1)
        return torch.cat([grad.flatten() for grad in torch.autograd.grad(loss, list(model.parameters()))])

    with ops.use_backend("reference"):
        expected = gradients()
    assert relative_error(gradients(), expected) < 1e-3


def test_building_a_model_to_load_does_not_import_torchs_compiler():
    """The import takes longer than identifying a short video."""
    program = (
        "import sys, torch; from gaitfast.models.gaitnet import GaitNet, GaitNetSettings\n"
        "with torch.device('meta'): GaitNet(GaitNetSettings(), 3, 5)\n"
        "sys.exit('torch._dynamo' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
