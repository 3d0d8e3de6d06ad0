"""Fits what gradients don't: the weights of eq. 10, and the whitened distance."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from gaitfast.data import Store
from gaitfast.models.mvgsr.examples import ExampleTable
from gaitfast.models.mvgsr.inference import infer_shared
from gaitfast.models.mvgsr.network import Mvgsr, WhitenedSpace, even_fusion_weights
from gaitfast.models.mvgsr.recogniser import MvgsrRecogniser
from gaitfast.models.views import IMAGES_AT_ONCE, MISSING, read_examples
from gaitfast.models.whitening import PartWhitening
from gaitfast.protocols.trials import Trials

MOST_SHARES = 2**22  # beyond this many, probes are thinned
FIRST_SHARPNESS = 5.0
ITERATIONS = 50
MOST_WALKS = 4096


def fusion_weights(
    shares: Tensor, true: Tensor, sizes: Sequence[int], prior: Tensor, evidence: int
) -> Tensor:
    """The weights [K] that make the true subjects most probable.

    Only the order of fused scores matters, so the probabilities are their fitted power. Without it, the best
    single part would take all the weight.

    Args:
        shares: [K, P, G], each part's shares of galleries of these sizes.
        true: bool [P, G], the probe's own subject in each gallery that it meets.
        prior: [K]. The weights' logarithms are standard normal about its own, so a few subjects do little.
        evidence: how many independent observations the trials are worth.
    """
    changes = torch.zeros(len(prior) + 1, requires_grad=True)  # of the weights' and the power's logarithms
    optimizer = torch.optim.LBFGS([changes], max_iter=ITERATIONS, line_search_fn="strong_wolfe")
    sizes = list(sizes)

    def weights() -> Tensor:
        return (prior.log() + changes[:-1]).softmax(0)

    def cost() -> Tensor:
        optimizer.zero_grad()
        fused = torch.tensordot(weights(), shares, 1).clamp(min=1e-30)
        logits = fused.log() * FIRST_SHARPNESS * changes[-1].exp()
        surprise = torch.cat(list(map(_surprise, logits.split(sizes, 1), true.split(sizes, 1))))
        total = evidence * surprise.mean() + changes.square().sum() / 2
        total.backward()
        return total

    if true.any():
        optimizer.step(cost)
    return weights().detach()


def _surprise(logits: Tensor, true: Tensor) -> Tensor:
    """−log p(own subject) in one gallery, for the probes that have theirs in it."""
    logits, true = logits[true.any(1)], true[true.any(1)]
    return logits.logsumexp(1) - logits.masked_fill(~true, -math.inf).logsumexp(1)


def fit_fusion_weights(recogniser: MvgsrRecogniser, store: Store, trials: Trials) -> Tensor:
    """[V + 1]: each view's weight, then the latent's."""
    prior = even_fusion_weights(len(recogniser.model.generators))
    most = max(1, MOST_SHARES // (len(prior) * len(trials.gallery)))
    rows = np.sort(np.random.default_rng(0).permutation(len(trials.probes))[:most])
    features = recogniser.features(store, trials.gallery + [trials.probes[row] for row in rows])
    gallery, probes = features.split([len(trials.gallery), len(rows)])
    shares = torch.stack(
        [recogniser.shares(probes, gallery, trials.sizes, part) for part in range(len(prior))]
    )
    met = np.any(list(trials.met.values()), axis=0)[rows].repeat(trials.sizes, 1)
    true = met & (trials.probe_subjects[rows, None] == trials.gallery_subjects)
    return fusion_weights(shares.cpu(), torch.from_numpy(true), trials.sizes, prior, len(trials.subjects))


@torch.no_grad()
def fit_whitening(model: Mvgsr, space: WhitenedSpace, examples: ExampleTable, ids: np.ndarray) -> None:
    """On the real examples among `ids`, whose walks are inferred one by one, as probes are."""
    ids = ids[ids < examples.real]
    names, owners = np.unique(examples.subjects[ids], return_inverse=True)
    owners = np.random.default_rng(model.settings.seed).permutation(len(names))[owners]
    kept = owners < max(1, len(names) * MOST_WALKS // (examples.walks[ids] != MISSING).sum())
    walks, owners = examples.walks[ids[kept]], owners[kept]

    seen = {view: column != MISSING for view, column in enumerate(walks.T) if (column != MISSING).any()}
    latents = {view: _infer(model, examples, walks[rows, view], view) for view, rows in seen.items()}
    mean = torch.cat(list(latents.values())).mean(0)
    space.offsets.zero_()
    for view, z in latents.items():
        space.offsets[view] = z.mean(0) - mean
    z = torch.cat([z - space.offsets[view] for view, z in latents.items()])
    subjects = torch.from_numpy(np.concatenate([owners[rows] for rows in seen.values()]))

    space.latents.fit(z, subjects)
    for view, whitening in enumerate(space.images):
        cells = torch.cat([space.cells(model.generate(block, view)) for block in z.split(IMAGES_AT_ONCE)])
        cast(PartWhitening, whitening).fit(cells, subjects)


def _infer(model: Mvgsr, examples: ExampleTable, walks: np.ndarray, view: int) -> Tensor:
    observed = read_examples(examples.store, walks[:, None], model.settings, model.settings.occlusion)
    return infer_shared(model, observed, [view])
