"""Whatever can be evaluated, behind one front: a run, a baseline, a function or ready embeddings."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.core import distributed
from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.files import PathLike
from gaitfast.core.progress import Progress, silent
from gaitfast.data import Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation.baselines import BASELINES, GeiRecogniser, fit_projection
from gaitfast.evaluation.embeddings import (
    SUFFIX,
    Embeddings,
    as_numbers,
    check_new_file,
    is_usable,
    read_embeddings,
)
from gaitfast.models.recogniser import Recogniser
from gaitfast.models.views import ViewGenerator
from gaitfast.protocols.protocol import Protocol, load_protocol
from gaitfast.protocols.trials import unlabelled_probes
from gaitfast.runs import Run, load_recogniser
from gaitfast.runs.checkpoint import Checkpoint
from gaitfast.runs.leaks import found_by_content, refuse_shared_walks
from gaitfast.runs.run import RECORD_FILE
from gaitfast.runs.unfinished import unfinished_recogniser

Function = Callable[[Tensor], Any]
Source = PathLike | Function | Embeddings | Mapping[str, Any]
Views = Literal["auto"] | Mapping[str, str] | None


@dataclass(frozen=True)
class Model:
    """
    Attributes:
        name: what tables and CSV rows call it.
        source: a baseline is its name.
        path: of a file of embeddings.
        checkpoint: of a run that hasn't finished.
    """

    name: str
    source: Run | str | Function | Embeddings
    path: Path | None = None
    checkpoint: Checkpoint | None = None

    @classmethod
    def open(cls, source: Source) -> "Model":
        if isinstance(source, Embeddings | Mapping):
            return cls(
                "embeddings", read_embeddings(vars(source) if isinstance(source, Embeddings) else source)
            )
        if callable(source):
            return cls(getattr(source, "__name__", type(source).__name__).strip("<>"), source)
        if not isinstance(source, str | os.PathLike):
            raise GaitfastError(
                f"Give a run, a baseline, a function or a file of embeddings, not a {type(source).__name__}."
            )
        if is_file_of_embeddings(source):
            return cls(Path(source).stem, read_embeddings(source), Path(source))
        if is_baseline(source):
            return cls(str(source), str(source))
        run = source if isinstance(source, Run) else Run(source)
        if not run.model_file.exists() and (checkpoint := run.load_checkpoint()):
            return cls(f"{run.path.resolve().name}@{checkpoint.step}", run, checkpoint=checkpoint)
        return cls(run.path.resolve().name, run)

    @property
    def run(self) -> Run | None:
        return self.source if isinstance(self.source, Run) else None

    @property
    def has_own_score(self) -> bool:
        return isinstance(self.source, Run | str)

    def recogniser(
        self,
        store: Store,
        protocol: Protocol | None,
        device: torch.device,
        precision: Precision,
        views: Views,
    ) -> Recogniser:
        """Every rank must call it."""
        if self.source == "gei-lda":
            if protocol is None:
                raise GaitfastError(
                    "gei-lda is fitted on a protocol's training subjects, so name a protocol."
                )
            training, test = protocol.split(store.walks)
            refuse_shared_walks(store, training, test)
            return GeiRecogniser(
                device, distributed.on_first(lambda: fit_projection(store, protocol, training))
            )
        if isinstance(self.source, str):
            return GeiRecogniser(device)
        if not isinstance(self.source, Run):
            assert callable(self.source)
            return FunctionRecogniser(self.source, device, precision)
        if self.checkpoint:
            context = store, protocol or load_protocol("all"), device, precision
            recogniser = unfinished_recogniser(self.source, self.checkpoint, *context)
        with distributed.together():
            if not self.checkpoint:
                recogniser = load_recogniser(self.source, device, precision)
            if isinstance(recogniser, ViewGenerator) and views:
                recogniser.assume_views(views, {walk.view for walk in store.walks})
        return recogniser


def is_file_of_embeddings(path: PathLike) -> bool:
    """A run is a folder, so any file is taken for one, and gets that reader's complaint."""
    return Path(path).is_file() or (Path(path).suffix.lower() == SUFFIX and not Path(path).exists())


def is_baseline(path: PathLike) -> bool:
    return str(path) in BASELINES and not Path(path, RECORD_FILE).exists()


class FunctionRecogniser(Recogniser):
    """A user's function from one walk to its embedding. Features are those embeddings, flattened."""

    def __init__(self, function: Function, device: torch.device, precision: str) -> None:
        modules = [
            each for each in (function, getattr(function, "__self__", None)) if isinstance(each, nn.Module)
        ]
        tensors = (tensor for module in modules for tensor in chain(module.parameters(), module.buffers()))
        super().__init__(next((tensor.device for tensor in tensors), device), precision)
        self.function, self.modules = function, [each for module in modules for each in module.modules()]
        self.shape: tuple[int, ...] | None = None

    def embed(self, clips: Tensor, view: str | None = None) -> Tensor:
        return torch.stack([self._call(clip, "a walk") for clip in clips])

    def describe(self, store: Store, indices: Sequence[int]) -> Tensor:
        if not store.walks[indices[0]].length:
            raise GaitfastError(f"{store.path} holds only GEIs, and a function takes a walk's frames.")
        walks = (torch.tensor(store.frames(index), device=self.device) / 255 for index in indices)
        with self._eval_mode():
            return torch.stack([*map(self._call, walks, (_named(store.walks[index]) for index in indices))])

    def _call(self, walk: Tensor, name: str) -> Tensor:
        embedding = as_numbers(self.function(walk), f"The function's results for {name}")
        if embedding.ndim > 1 and len(embedding) == 1:  # a batch of one
            embedding = embedding[0]
        if embedding.ndim not in (1, 2) or not embedding.size or self.shape not in (None, embedding.shape):
            wanted = f"{list(self.shape)}, as for the walks before" if self.shape else "[D] or [D, parts]"
            raise GaitfastError(
                f"The function gives the shape {list(embedding.shape)} for {name}, not {wanted}."
            )
        if not is_usable(embedding):
            raise GaitfastError(f"The function gives NaN, infinity or a huge value for {name}.")
        self.shape = embedding.shape
        return torch.from_numpy(embedding.astype(np.float32).ravel())

    @contextmanager
    def _eval_mode(self) -> Iterator[None]:
        """In training mode, batch norm would learn from the test walks."""
        modes = [module.training for module in self.modules]
        try:
            if self.modules:
                self.modules[0].eval()
            yield
        finally:
            for module, mode in zip(self.modules, modes, strict=True):
                module.training = mode


def _named(walk: Walk) -> str:
    return f"the walk {walk.subject}/{walk.condition}/{walk.view}"


def walk_device(model: Model, asked: str | torch.device, chosen: torch.device) -> torch.device:
    """A function's weights may be anywhere, so it gets its walks on a GPU only if that was asked for."""
    return torch.device("cpu") if asked == "auto" and not model.has_own_score else chosen


def describe_all(
    recogniser: Recogniser, store: Store, indices: Sequence[int], progress: Progress
) -> np.ndarray:
    """These walks' embeddings, in their own shape. Every rank describes a share, and gets all."""
    with distributed.together():
        share = indices[distributed.share(len(indices))]
        features = recogniser.features(store, share or indices[:1], progress=progress)[: len(share)]
        shape = recogniser.shape if isinstance(recogniser, FunctionRecogniser) else None
        own = features.float().cpu().numpy().reshape(len(share), *shape or features.shape[1:])
    return np.concatenate(distributed.gather(own)) if distributed.size() > 1 else own


def embed(
    run: PathLike | Function,
    data: PathLike,
    file: PathLike | None = None,
    *,
    protocol: PathLike | Protocol | None = None,
    views: Views = None,
    device: str | torch.device = "auto",
    precision: Precision = "float32",
    progress: Progress = silent,
) -> Embeddings:
    """The embeddings of a store's walks, with their labels. Under `torchrun` the ranks share the work.

    Args:
        run: a run, a baseline or a function, as for `evaluate`.
        file: a new .npz file to save them in.
        protocol: embed only its test subjects' walks, and not the whole store.
        views, device, precision, progress: as for `evaluate`.
    """
    with distributed.joined(choose_device(device)) as own_device:
        with distributed.together():
            model, store = Model.open(run), Store(data)
            if isinstance(model.source, Embeddings):
                raise GaitfastError(f"{model.path or model.name} holds embeddings already.")
            if file is not None:
                check_new_file(file)
            chosen, indices = protocol and load_protocol(protocol, store), list(range(len(store.walks)))
            if chosen:
                indices = sorted(chosen.split(store.walks)[1] + unlabelled_probes(chosen, store.walks))
                if not indices:
                    raise chosen.misfit(store.walks, "no test subjects")
        recogniser = model.recogniser(
            store, chosen or None, walk_device(model, device, own_device), precision, views
        )
        known = model.run.record.subjects | model.run.record.validation if model.run else {}
        embeddings = Embeddings.of(
            describe_all(recogniser, store, indices, progress),
            [store.walks[index] for index in indices],
            found_by_content(model.run, store, known) if model.run else (),
        )
        if file is not None:
            distributed.on_first(lambda: embeddings.save(file))
        return embeddings
