"""Recognition with MvGSR: by the latent (eq. 8), by generation (eq. 9) and by their fusion (eq. 10).

A model of V views has V + 1 parts: each view's generated images, and last the latent.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.core.devices import autocast
from gaitfast.data import Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.models.mvgsr.inference import infer_latents, infer_shared, likeliest_views
from gaitfast.models.mvgsr.network import Mvgsr
from gaitfast.models.recogniser import FeatureStream, Recogniser
from gaitfast.models.views import (
    IMAGES_AT_ONCE,
    LIKELIEST,
    SIDE,
    WHOLE,
    Observed,
    ViewGenerator,
    observe,
    read_examples,
)

KEPT_FLOATS = 2**28  # 1 GB. A gallery whose parts take more is generated anew for each block of probes


def match_shares_(distances: Tensor, sizes: Sequence[int], rescale: bool) -> Tensor:
    """Eq. 8 and 9 in place, within each of the galleries that `sizes` cuts the columns into.

    With `rescale`, a probe's distances are first divided by their spread, so that all parts weigh alike.
    """
    for gallery in distances.split(list(sizes), 1):
        spread = gallery.std(1, correction=0, keepdim=True).clamp_(min=1e-6) if rescale else 1.0
        gallery.sub_(gallery.amin(1, keepdim=True)).div_(-spread).exp_()
        gallery.div_(gallery.sum(1, keepdim=True))
    return distances


class MvgsrRecogniser(Recogniser, ViewGenerator):
    """Features are latents. `views` names the model's generators."""

    scores_are_similarities = reads_frames = False

    def __init__(self, model: Mvgsr, views: Sequence[str], precision: str = "float32") -> None:
        super().__init__(model.slopes.device, precision)
        self.model, self.settings, self.mean_images = model, model.settings, model.mean_images
        self.views = list(views)
        self._kept: tuple[Tensor, dict[int, Tensor]] = (model.mean_latent[:0], {})

    def scores(self, probes: Tensor, gallery: Tensor, sizes: Sequence[int]) -> dict[str, Tensor]:
        weights = self.model.fusion_weights
        generation = probes.new_zeros(len(probes), len(gallery))
        for view in range(len(self.views)):
            generation.addcmul_(self.shares(probes, gallery, sizes, view), weights[view])
        latent = self.shares(probes, gallery, sizes, len(self.views))
        return {"fusion": generation.addcmul(latent, weights[-1]), "latent": latent, "generation": generation}

    @torch.no_grad()
    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """The parts' cosines, weighted as in eq. 10."""
        total = probes.new_zeros(len(probes), len(gallery))
        for part, weight in enumerate(self.model.fusion_weights):
            for ours, theirs, columns in self._blocks(probes, gallery, part, total):
                columns.addcmul_(nn.functional.normalize(ours) @ nn.functional.normalize(theirs).T, weight)
        return total.clamp_(-1, 1)

    @torch.no_grad()
    def shares(self, probes: Tensor, gallery: Tensor, sizes: Sequence[int], part: int) -> Tensor:
        """Eq. 9 in one view or, for the last part, eq. 8: [P, G]."""
        distances = probes.new_empty(len(probes), len(gallery))
        for ours, theirs, columns in self._blocks(probes, gallery, part, distances):
            columns.copy_(torch.cdist(ours, theirs))
        return match_shares_(distances, sizes, rescale=self.model.settings.distance != "plain")

    def embed(self, clips: Tensor, view: str | None = None) -> Tensor:
        """Of masks. Without a view, the one with the lowest energy gives each walk's latent."""
        if clips.requires_grad and torch.is_grad_enabled():
            raise GaitfastError(
                "MvGSR finds an embedding by iteration, which has no gradient. Detach the walks."
            )
        geis = observe(clips.mean(1), WHOLE.to(clips.device), self.settings).images
        views = torch.tensor(likeliest_views(self.model, geis, self._candidates(view)))
        features = self.model.mean_latent.new_empty(len(geis), self.model.settings.latent_size)
        for each in views.unique().tolist():
            features[views == each] = self.describe_images(geis[views == each], each)
        return features

    def stream(self, view: str | None = None) -> FeatureStream:
        self._candidates(view)
        return _MaskSum(self, view)

    def knows_view(self, view: str) -> bool:
        return view in self.views

    def infer(self, observed: Observed, views: Sequence[int]) -> Tensor:
        return infer_shared(self.model, observed, views)

    @torch.no_grad()
    def generate(self, z: Tensor, view: int) -> Tensor:
        return self.model.generate(z, view).cpu().clamp_(-1 if self.settings.faces else 0, 1)

    def likeliest_view(self, image: Tensor, views: Sequence[int], weights: Tensor = WHOLE) -> int:
        return likeliest_views(self.model, image, views, weights)[0]

    def describe_images(self, images: Tensor, view: int) -> Tensor:
        """The features of one view's images [B, C, 64, 64]."""
        return self._without_offset(infer_latents(self.model, images, view), view)

    def _without_offset(self, z: Tensor, view: int | Tensor) -> Tensor:
        return z if self.model.space is None else z - self.model.space.offsets[view]

    def _candidates(self, view: str | None) -> list[int]:
        if self.settings.faces:
            raise GaitfastError("This model generates faces, and can't describe a walk. Train one on walks.")
        return self.view_numbers(self.views if view is None else [view])

    def _blocks(
        self, probes: Tensor, gallery: Tensor, part: int, matrix: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The probes' points, with each block of the gallery's points and its columns of the matrix."""
        ours = self._all_points(probes, part)
        if self.model.space is not None and len(gallery) * len(self.views) * ours.shape[1] <= KEPT_FLOATS:
            latents, kept = self._kept
            if not torch.equal(latents, gallery):
                self._kept = latents, kept = gallery.clone(), {}
            if part not in kept:
                kept[part] = self._all_points(gallery, part)
            blocks: Iterable[Tensor] = kept[part].split(IMAGES_AT_ONCE)
        else:
            blocks = (self._points(z, part) for z in gallery.split(IMAGES_AT_ONCE))
        for theirs, columns in zip(blocks, matrix.split(IMAGES_AT_ONCE, 1), strict=True):
            yield ours, theirs, columns

    def _all_points(self, z: Tensor, part: int) -> Tensor:
        """Filled in place: small blocks kept between the generators' passes would pin their memory."""
        first, *others = z.split(IMAGES_AT_ONCE)
        points = nn.functional.pad(self._points(first, part), (0, 0, 0, len(z) - len(first)))
        for block, rows in zip(others, points.split(IMAGES_AT_ONCE)[1:], strict=True):
            rows.copy_(self._points(block, part))
        return points

    def _points(self, z: Tensor, part: int) -> Tensor:
        """The rows between which a part's distances are measured."""
        model, space = self.model, self.model.space
        if part == len(self.views):
            if space is not None:
                return space.latents(z)
            deviations = z - model.mean_latent
        else:
            with autocast(self.device, self.precision):
                images = model.generate(z, part)
            if space is not None:
                return space.images[part](space.cells(images))
            deviations = (images - model.mean_images[part]).flatten(1)
        return deviations if model.settings.distance == "plain" else nn.functional.normalize(deviations)

    def _batches(self, store: Store, indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
        def view_of(index: int) -> str:
            return self._own_view(store.walks[index])

        if unknown := sorted({*map(view_of, indices)} - {*self.views, LIKELIEST}):
            self.view_numbers(
                unknown,
                f" --view {unknown[0]}={self.views[0]} takes one view for another, and "
                f"--view {LIKELIEST} takes the likeliest for each walk.",
            )
        for _, group in groupby(sorted(indices, key=view_of), view_of):
            yield from super()._batches(store, list(group), size)

    def describe(self, store: Store, indices: Sequence[int]) -> Tensor:
        (images,) = read_examples(store, np.array(indices)[:, None], self.model.settings, "none").images
        if (view := self._own_view(store.walks[indices[0]])) != LIKELIEST:
            return self.describe_images(images, self.views.index(view))
        images = images.to(self.device)
        latents = torch.stack([infer_latents(self.model, images, each) for each in range(len(self.views))])
        best = torch.stack([self.model.energy(z, images, each) for each, z in enumerate(latents)]).argmin(0)
        return self._without_offset(latents[best, torch.arange(len(images), device=self.device)], best)

    def _own_view(self, walk: Walk) -> str:
        return self.assumed.get(walk.view, walk.view)


class _MaskSum(FeatureStream):
    """Keeps only the sum of the masks."""

    def __init__(self, recogniser: MvgsrRecogniser, view: str | None) -> None:
        self.recogniser, self.view = recogniser, view
        self.total, self.length = np.zeros((1, 1, SIDE, SIDE), np.uint64), 0

    def push(self, frames: np.ndarray, masks: np.ndarray) -> None:
        self.total += masks.sum(0, np.uint64)
        self.length += len(masks)

    @torch.no_grad()
    def feature(self) -> Tensor:
        if self.length == 0:
            raise GaitfastError("A walk has no feature until a frame is pushed.")
        recogniser = self.recogniser
        gei = torch.tensor(self.total / (255 * self.length), dtype=torch.float32, device=recogniser.device)
        with autocast(recogniser.device, recogniser.precision):
            return recogniser.embed(gei[None], self.view)[0]
