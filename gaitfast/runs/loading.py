"""A finished run as something to call: a recogniser, or a module from walks to embeddings."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast.core.devices import Precision, choose_device
from gaitfast.core.files import PathLike
from gaitfast.errors import GaitfastError
from gaitfast.imaging.align import SIZE
from gaitfast.models.recogniser import Recogniser
from gaitfast.runs.run import Run

WalkPixels = Tensor | np.ndarray


def load_recogniser(
    run: PathLike, device: str | torch.device = "auto", precision: Precision = "float32"
) -> Recogniser:
    """A run's model, ready to match a store's walks. It refuses stores that were prepared differently."""
    run = run if isinstance(run, Run) else Run(run)  # its record lists every walk, and is slow to read
    recogniser = run.record.recogniser(run.load_model(choose_device(device)), precision)
    recogniser.check_store = run.check_store
    return recogniser


class Embedder(nn.Module):
    """A trained model whose call turns walks into embeddings. `load` makes one.

    Attributes:
        model: the method's own network.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.record = run.record
        self.model = run.load_model().requires_grad_(False)

    def forward(self, walks: WalkPixels | Sequence[WalkPixels], view: str | None = None) -> Tensor:
        """The embedding `[D]` of one walk, or the embeddings `[N, D]` of several.

        Args:
            walks: one walk `[T, C, 64, 64]`, a batch `[N, T, C, 64, 64]`, or a list of walks of any lengths.
                Pixels are uint8, as `Store.frames` gives them, or floats from 0 to 1. A method that reads
                only masks, such as MvGSR, takes those, with `C` = 1.
            view: the camera's view, for a method that needs it. By default it takes the likeliest.
        """
        if not isinstance(walks, Tensor | np.ndarray):
            if not walks:
                raise GaitfastError("Give at least one walk.")
            return torch.cat([self.forward(walk[None], view) for walk in walks])
        recogniser = self._recogniser()
        clips = _as_clips(walks, self.record.channels if recogniser.reads_frames else 1)
        learns = clips.requires_grad or any(weight.requires_grad for weight in self.parameters())
        with torch.set_grad_enabled(learns and torch.is_grad_enabled()):  # inference has faster kernels
            embeddings = recogniser.embed(clips.to(recogniser.device), view)
        return embeddings[0] if walks.ndim == 4 else embeddings

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """How alike the embeddings `[P, D]` and `[G, D]` are to this method: `[P, G]`, from −1 to 1."""
        return self._recogniser().similarity(probes, gallery)

    def _recogniser(self) -> Recogniser:
        """Made anew each time, since the model may have moved to another device."""
        return self.record.recogniser(self.model.eval())


def _as_clips(walks: WalkPixels, channels: int) -> Tensor:
    clips = walks if isinstance(walks, Tensor) else torch.from_numpy(walks.copy())
    if clips.dim() not in (4, 5) or clips.shape[-3:] != (channels, *SIZE) or not clips.numel():
        raise GaitfastError(
            f"This model takes walks of the shape [frames, {channels}, 64, 64], not {list(clips.shape)}. "
            "`gaitfast.data.read_walk` aligns frames of any size."
        )
    clips = clips / 255 if clips.dtype == torch.uint8 else clips.float()
    if not -1e-3 <= clips.min() <= clips.max() <= 1 + 1e-3:
        raise GaitfastError("Pixels must be uint8, or floats from 0 to 1. Divide them by 255.")
    return clips if clips.dim() == 5 else clips[None]


def load(run: PathLike, device: str | torch.device = "cpu") -> Embedder:
    """A finished run as an `nn.Module` whose call turns walks into embeddings.

    The module is in eval mode and its weights are frozen. Its embeddings are those that `evaluate` compares.
    """
    return Embedder(Run(run)).to(choose_device(device)).eval()
