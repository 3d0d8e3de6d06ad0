import warnings

import pytest
import torch

from gaitfast import ops
from gaitfast.models.mvgsr.inference import infer_latents
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.mvgsr.settings import MvgsrSettings
from gaitfast.models.whitening import PartWhitening
from gaitfast.training.steps import Examples, make_optimizer, mvgsr_step
from tests.toy import SETTINGS, toy_run, toy_store


def small_model(**settings):
    model = Mvgsr(MvgsrSettings(**SETTINGS["mvgsr"] | {"width": 2} | settings), 2)
    model.mean_images.uniform_()
    return model


@pytest.mark.parametrize("centre", [True, False])
def test_chains_and_weights_descend_one_energy(centre):
    model, geis = small_model(centre=centre), torch.rand(2, 4, 1, 64, 64)
    z = torch.randn(4, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad(model(z, geis, torch.ones(2, 4, 1, 1, 1)) + z.square().sum() / 2, z)
    moved = ops.langevin(z, model.generators, model.targets(geis), steps=1, step_size=0.1, noise=0)
    torch.testing.assert_close(moved, z - 0.005 * gradient, rtol=1e-4, atol=1e-4)


def test_a_missing_view_moves_neither_the_chains_nor_its_generator():
    geis, present = torch.rand(2, 2, 1, 64, 64), torch.tensor([[1.0, 1.0], [0.0, 0.0]])
    results = []
    for filler in (0.0, 1.0):
        torch.manual_seed(0)
        model, chains = small_model(), torch.zeros(3, 3)
        geis[1] = filler
        mvgsr_step(model, make_optimizer(model), Examples(torch.tensor([2, 0]), geis, present), chains, 0)
        assert not any(weight.grad.any() for weight in model.generators[1].parameters())
        assert chains.any(1).tolist() == [True, False, True]
        results.append(chains)
    assert torch.equal(*results)


def test_inference_reaches_the_energy_of_200_cold_steps_in_a_fifth_of_them(tmp_path):
    store = toy_store(tmp_path / "data")
    settings = {"steps": 60, "width": 4, "latent_size": 8, "virtual_subjects": 30, "inference_steps": 30}
    model = toy_run("mvgsr", store, tmp_path / "run", settings).load_model()
    unseen = torch.tensor(store.geis[28::2, None])
    cold = torch.zeros(len(unseen), 8)
    cold = ops.langevin(cold, model.generators[:1], model.targets(unseen[None], slice(1)), steps=200, noise=0)
    warm = infer_latents(model, unseen, 0)
    assert model.energy(warm, unseen, 0).mean() <= model.energy(cold, unseen, 0).mean()


def test_face_chains_and_weights_descend_one_energy_through_batch_norm():
    model = Mvgsr(MvgsrSettings(faces=True, mirror=False, virtual_subjects=0, width=2, latent_size=3), 2, 3)
    model.refresh_statistics(0)
    assert all(generator[2].running_mean.any() and not generator.training for generator in model.generators)
    faces, seen = 2 * torch.rand(2, 4, 3, 64, 64) - 1, torch.rand(2, 4, 1, 64, 64).round()
    z = torch.randn(4, 3, requires_grad=True)
    (gradient,) = torch.autograd.grad(model(z, faces, seen) + z.square().sum() / 2, z)
    with warnings.catch_warnings(action="error"):  # a generator that can't be fused warns
        moved = ops.langevin(z, model.generators, model.targets(faces), steps=1, mask=seen, noise=0)
    torch.testing.assert_close(moved, z - 0.005 * gradient, rtol=1e-4, atol=1e-4)


def test_the_papers_inference_is_a_langevin_chain_with_each_walks_own_noise():
    model = small_model(inference="sample", inference_steps=1, limit_step_size=False)
    geis = torch.rand(1, 1, 64, 64) + 1e-4 * torch.rand(200, 1, 64, 64)
    z = infer_latents(model, geis, 1)
    drift = ops.langevin(0 * z, model.generators[1:], model.targets(geis[None], [1]), steps=1, noise=0)
    assert (z - drift).std(0).tolist() == pytest.approx([0.1] * 3, rel=0.2)
    torch.testing.assert_close(infer_latents(model, geis[77:78], 1), z[77:78])


def test_whitening_discounts_what_varies_within_subjects():
    subjects = torch.arange(40).repeat(4)
    features = torch.randn(40, 16)[subjects] + 0.05 * torch.randn(160, 16)
    features[:, ::8] += 5 * torch.randn(160, 2)
    whitening = PartWhitening(2, 8, shrinkage=0.01)

    def accuracy():
        rows = whitening(features)
        torch.testing.assert_close(rows.norm(dim=1), torch.ones(160))
        return ((rows[40:] @ rows[:40].T).argmax(1) == subjects[40:]).float().mean()

    assert accuracy() < 0.5
    whitening.fit(features, subjects)
    assert accuracy() > 0.95
    whitening.fit(features, torch.arange(160))
    torch.testing.assert_close(whitening.transforms, 10 * torch.eye(8).expand(2, 8, 8))
