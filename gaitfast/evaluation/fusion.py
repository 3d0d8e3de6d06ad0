"""Fits the weights of MvGSR's eq. 10 on validation subjects."""

import numpy as np
import torch
from torch import Tensor

from gaitfast.data import Store
from gaitfast.evaluation.matching import probe_blocks
from gaitfast.evaluation.mvgsr import MvgsrRecogniser
from gaitfast.evaluation.trials import Trials

EM_ITERATIONS = 100


def mixture_weights(shares: Tensor, prior: Tensor, evidence: float) -> Tensor:
    """The weights [K] under which the true subjects are most probable, by expectation-maximisation.

    Args:
        shares: [K, trials], the share that each score gave to the trial's true subject.
        prior: [K], the weights without evidence. They count as K observations, so that a few subjects can't
            move the weights far.
        evidence: how many independent observations the trials are worth.
    """
    weights = prior
    for _ in range(EM_ITERATIONS):
        credit = weights[:, None] * shares.clamp(min=1e-30)
        weights = (evidence * (credit / credit.sum(0)).mean(1) + len(prior) * prior) / (evidence + len(prior))
    return weights


@torch.no_grad()
def fit_fusion_weights(recogniser: MvgsrRecogniser, store: Store, trials: Trials) -> Tensor:
    """[V + 1]: each view's weight, then the latent's."""
    features = recogniser.features(store, trials.gallery + trials.probes)
    gallery, probes = features.split([len(trials.gallery), len(trials.probes)])
    blocks, start = [], 0
    for block in probe_blocks(probes, gallery):
        subjects = trials.probe_subjects[start : start + len(block), None]
        true = torch.from_numpy(subjects == trials.gallery_subjects).to(block.device)
        blocks.append(_true_shares(recogniser, block, gallery, trials.sizes, true))
        start += len(block)
    met = np.any(list(trials.met.values()), axis=0)
    shares = torch.cat(blocks, 1).cpu()[:, torch.from_numpy(met)]
    return mixture_weights(shares, recogniser.model.fusion_weights.cpu(), len(trials.entries))


def _true_shares(
    recogniser: MvgsrRecogniser, probes: Tensor, gallery: Tensor, sizes: list[int], true: Tensor
) -> Tensor:
    """[V + 1, probes, galleries]."""

    def of_true_subject(shares: Tensor) -> Tensor:
        return torch.stack([part.sum(1) for part in (shares * true).split(sizes, 1)], 1)

    views = range(len(recogniser.views))
    parts = [of_true_subject(recogniser.generation_shares(probes, gallery, sizes, view)) for view in views]
    return torch.stack([*parts, of_true_subject(recogniser.latent_shares(probes, gallery, sizes))])
