import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from gaitfast.data import AlignedWalk, Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import Protocol, evaluate
from gaitfast.evaluation.baselines import GeiRecogniser, _discriminants
from tests.toy import write_store

PROBES = {"p": {"conditions": ["1", "2", "3"], "gallery_views": "same"}}
PROTOCOL = Protocol(name="noisy", train=12, gallery=["0"], probes=PROBES)


def noisy_store(path, subjects=20, conditions="0123"):
    """The top half of a GEI tells who it is. The bottom half changes far more from walk to walk."""
    random, walks = np.random.default_rng(0), []
    for subject in range(subjects):
        own = random.normal(0, 0.02, 4)
        for condition in conditions:
            bands = np.concatenate([own + random.normal(0, 0.001, 4), random.normal(0, 0.1, 4)])
            gei = np.tile(0.5 + bands.repeat(8)[:, None], 64).astype(np.float32)
            walks.append(
                AlignedWalk(
                    Walk(f"{subject:02d}", condition, "0", 0), np.zeros((0, 1, 64, 64), np.uint8), None, gei
                )
            )
    return write_store(path, walks, {"toy": 1})


def test_lda_learns_what_to_ignore(tmp_path):
    data = noisy_store(tmp_path / "data").path
    assert evaluate("gei", data, protocol=PROTOCOL).rank1["p"] < 40
    assert evaluate("gei-lda", data, protocol=PROTOCOL).rank1["p"] > 90


def test_lda_needs_several_walks_of_its_subjects(tmp_path):
    protocol = Protocol(name="few", train=2, train_conditions=["0"], gallery=["0"], probes=PROBES)
    with pytest.raises(GaitfastError, match="as LDA needs"):
        evaluate("gei-lda", noisy_store(tmp_path / "data", 4).path, protocol=protocol)


def test_the_discriminants_are_scikit_learns():
    random, subjects = np.random.default_rng(0), np.arange(4).repeat([9, 5, 7, 12])
    scores = random.normal(size=(33, 6)) + random.normal(size=(4, 6))[subjects]
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(scores, subjects).scalings_[:, :3]
    np.testing.assert_allclose(
        abs(_discriminants(scores, subjects, 0)), abs(theirs) * (32 / 33) ** 0.5, atol=1e-4
    )


def test_similarity_falls_with_the_distance():
    probes, gallery = torch.rand(2, 30, 4096)
    rms = (probes[:, None] - gallery).square().mean(2).sqrt()
    torch.testing.assert_close(
        GeiRecogniser(probes.device).similarity(probes, gallery), (1 - rms) / (1 + rms)
    )
