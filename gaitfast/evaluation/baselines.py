"""The classic baselines: the nearest gait energy image (GEI), as it is or after PCA and LDA."""

import logging
from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.matching import Outcomes, match
from gaitfast.evaluation.metrics import Cells
from gaitfast.models.recogniser import Recogniser
from gaitfast.protocols.protocol import Protocol
from gaitfast.protocols.trials import Trials

logger = logging.getLogger(__name__)

BASELINES = ("gei", "gei-lda")
COMPONENTS = (16, 32, 64, 128, 256)
SHRINKAGES = (0.01, 0.1, 0.5)
UNTUNED = (64, 0.1)  # where the training subjects yield no trials
FOLDS = 3
MOST_SUBJECTS = 300  # 8,400 GEIs of OU-MVLP


class GeiRecogniser(Recogniser):
    """Euclidean distance between GEIs, after a projection [pixels, features] if there is one."""

    def __init__(self, device: torch.device, projection: Tensor | None = None) -> None:
        super().__init__(device, "float32")
        self.projection = None if projection is None else projection.to(device)

    def scores(self, probes: Tensor, gallery: Tensor, sizes: Sequence[int]) -> dict[str, Tensor]:
        return {"distance": self.similarity(probes, gallery)}

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """(1 - r) / (1 + r), where r is the root mean square difference."""
        centre = gallery.mean(0)  # distances are formed from products, which would otherwise cancel
        differences = torch.cdist(probes - centre, gallery - centre).div_(probes.shape[1] ** 0.5)
        return differences.add_(1).reciprocal_().mul_(2).sub_(1)

    def embed(self, clips: Tensor, view: str | None = None) -> Tensor:
        geis = clips.mean(1).flatten(1)
        return geis if self.projection is None else geis @ self.projection

    def describe(self, store: Store, indices: Sequence[int]) -> Tensor:
        return self.embed(torch.from_numpy(store.geis[list(indices), None]).to(self.device))


def fit_projection(store: Store, protocol: Protocol, indices: Sequence[int]) -> Tensor:
    """PCA and then LDA of the training walks, with the settings that do best on folds of their subjects."""
    from sklearn.decomposition import PCA

    _, subjects = np.unique([store.walks[index].subject for index in indices], return_inverse=True)
    walks, subjects = np.array(indices)[subjects < MOST_SUBJECTS], subjects[subjects < MOST_SUBJECTS]
    if not _separable(subjects):
        raise protocol.misfit(
            store.walks, "fewer than two training subjects with several walks, as LDA needs,"
        )
    geis = store.geis[walks].reshape(len(walks), -1)
    if not np.ptp(geis, axis=0).any():
        raise GaitfastError(
            f"The training walks of {store.path} all have the same GEI, so LDA finds nothing."
        )
    pca = PCA(min(COMPONENTS[-1], len(walks) - 1), random_state=0).fit(geis)
    scores = pca.transform(geis).astype(np.float64)
    components, shrinkage = _choose_settings(store, protocol, walks, subjects, scores)
    directions = _discriminants(scores[:, :components], subjects, shrinkage)
    logger.info(
        "LDA of %d principal components, with shrinkage %g, on %d walks of %d training subjects.",
        *(len(directions), shrinkage, len(walks), subjects.max() + 1),
    )
    return torch.from_numpy(pca.components_[:components].T @ directions).float()


def _separable(subjects: np.ndarray) -> bool:
    return int(np.count_nonzero(np.bincount(subjects) > 1)) >= 2


def _discriminants(scores: np.ndarray, subjects: np.ndarray, shrinkage: float) -> np.ndarray:
    """[components, features]: the directions that part the subjects, scaled to unit variance within one."""
    from scipy.linalg import eigh
    from sklearn.covariance import shrunk_covariance

    _, classes, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    means = np.eye(len(counts))[classes].T @ scores / counts[:, None]
    within, between = (np.atleast_2d(np.cov(part.T)) for part in (scores - means[classes], means[classes]))
    floor = 1e-6 * scores.var(0).mean() * np.eye(len(within))  # for subjects whose walks are all alike
    _, directions = eigh(between, shrunk_covariance(within, shrinkage) + floor)
    return directions[:, ::-1][:, : len(counts) - 1]


def _choose_settings(
    store: Store, protocol: Protocol, walks: np.ndarray, subjects: np.ndarray, scores: np.ndarray
) -> tuple[int, float]:
    """The number of components and the shrinkage with the best mAP on held-out training subjects."""
    quality = dict.fromkeys(product(COMPONENTS, SHRINKAGES), 0.0)
    for fold in range(FOLDS):
        fitted = subjects % FOLDS != fold
        trials = Trials(protocol, store.walks, walks[~fitted].tolist())
        if len(trials.subjects) < 2 or not _separable(subjects[fitted]):
            continue
        for components, shrinkage in quality:
            kept = scores[:, :components]
            features = torch.from_numpy(kept @ _discriminants(kept[fitted], subjects[fitted], shrinkage))
            probes, gallery = (
                features[np.searchsorted(walks, part).tolist()] for part in (trials.probes, trials.gallery)
            )
            quality[components, shrinkage] += _mean_precision(trials, probes, gallery)
    return max(quality, key=quality.__getitem__) if any(quality.values()) else UNTUNED


def _mean_precision(trials: Trials, probes: Tensor, gallery: Tensor) -> float:
    outcomes = Outcomes(trials, probes.device, verify=False)
    match(GeiRecogniser(probes.device), outcomes, probes, gallery)
    return sum(Cells(outcomes, name).mean(outcomes.precision[met]) for name, met in trials.met.items())
