"""The network, and how it turns a walk into a feature."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.data import Store
from gaitfast.models.gaitnet import losses
from gaitfast.models.gaitnet.rows import RowFeatures, pool_clips, pool_rows
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.models.layers import run_layers
from gaitfast.models.whitening import LowRankWhitening
from gaitfast.ops.pool import pool_walks

ROWS = 64
MAP_ROWS = (32, 16, 8)
COLOUR_BANDS = 16
SLOPE = 0.2
LSTM_WEIGHT, LSTM_TEMPERATURE = 0.3, 0.1  # of the LSTM's metric loss; the weight is a share of the rows'


def central_columns[Frames: (np.ndarray, Tensor)](frames: Frames, columns: int) -> Frames:
    """The part of a store's frames that the encoder sees."""
    margin = (frames.shape[-1] - columns) // 2
    return frames[..., margin : margin + columns]


def _encoder(widths: list[int], top: tuple[int, int, int], features: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for narrow, wide in pairwise(widths):
        layers += [nn.Conv2d(narrow, wide, 4, 2, 1, bias=False), nn.BatchNorm2d(wide), nn.LeakyReLU(SLOPE)]
    flat = torch.Size(top).numel()
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(flat, features, bias=False), nn.BatchNorm1d(features)
    )


def _decoder(widths: list[int], top: tuple[int, int, int], features: int) -> nn.Sequential:
    layers: list[nn.Module] = [
        nn.Linear(features, torch.Size(top).numel(), bias=False),
        nn.Unflatten(1, top),
    ]
    for layer in reversed(range(len(widths) - 1)):
        up = nn.ConvTranspose2d(widths[layer + 1], widths[layer], 4, 2, 1, bias=layer == 0)
        layers += [nn.BatchNorm2d(up.in_channels), nn.LeakyReLU(SLOPE), up]
    return nn.Sequential(*layers, nn.Sigmoid())


def _colour_path(channels: int, settings: GaitNetSettings) -> nn.Sequential:
    """Row features teach the convolutions to ignore colour, so it reaches the appearance past them."""
    return nn.Sequential(
        nn.AvgPool2d((ROWS // COLOUR_BANDS, settings.columns)),
        nn.Flatten(),
        nn.Linear(channels * COLOUR_BANDS, settings.appearance_size, bias=False),
        nn.BatchNorm1d(settings.appearance_size),
    ).requires_grad_(settings.reconstruction_weight > 0)


def _lstm(settings: GaitNetSettings) -> nn.LSTM:
    lstm = nn.LSTM(settings.pose_size, settings.lstm_size, settings.lstm_layers, batch_first=True)
    # Under the stock initialisation little of the input survives three layers, and training starts slowly.
    for name, weight in lstm.named_parameters():
        if name.startswith("weight_ih") and not weight.is_meta:  # that would import torch's compiler
            nn.init.kaiming_normal_(weight)
    return lstm


class GaitNet(nn.Module):
    """The encoder, the decoder, and the LSTM with its classifier over the training identities.

    Attributes:
        parts: the sizes of the parts that a walk's feature is made of, by name, in order.
    """

    def __init__(self, settings: GaitNetSettings, channels: int, identities: int) -> None:
        super().__init__()
        self.settings, self.channels = settings, channels
        widths = [channels, *(settings.width << layer for layer in range(4))]
        top = (widths[-1], ROWS // 16, settings.columns // 16)
        features = settings.appearance_size + settings.pose_size
        self.encoder = _encoder(widths, top, features)
        self.decoder = _decoder(widths, top, features).requires_grad_(settings.reconstruction_weight > 0)
        classifies = settings.identity_loss != "metric"
        lstm, classifier = _lstm(settings), nn.Linear(settings.lstm_size, max(1, identities * classifies))
        self.identity = ops.LstmIdentityLoss(lstm, classifier.requires_grad_(classifies))
        self.parts = {"lstm": settings.lstm_size}
        if settings.identity_loss == "autoencoder":
            self.replay = losses.SequenceDecoder(settings.lstm_size, settings.pose_size)
        if settings.row_size:
            self.rows = RowFeatures(MAP_ROWS, widths[1:4], settings.row_size)
            self.parts["rows"] = sum(MAP_ROWS) * settings.row_size
        self.colours = _colour_path(channels, settings) if settings.colour_path and channels > 1 else None
        self.whitenings = nn.ModuleDict(
            {name: LowRankWhitening(size) for name, size in self.parts.items() if settings.whiten}
        )

    @property
    def boosts(self) -> dict[nn.Parameter, float]:
        return dict.fromkeys(self.identity.classifier.parameters(), self.settings.classifier_boost)

    def pixels(self, store: Store, index: int) -> np.ndarray:
        """A walk's frames, uint8 [T, C, 64, 64]. A model of silhouettes reads the masks of colour frames."""
        return store.frames(index) if store.channels == self.channels else store.masks(index)[:, None]

    def convolve(
        self, frames: Tensor, pool: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The encoder's first three layers on frames [N, C, 64, columns] in [0, 1].

        Returns:
            The last layer's maps, and `pool` of each layer's if there are row features.
        """
        maps, pooled = frames, []
        for layer in range(len(MAP_ROWS)):
            maps = run_layers(_section(self.encoder, 3 * layer, 3 * layer + 3), maps)
            # At once: the maps are still in cache, and autograd can later add their two gradients in place.
            if pool and self.settings.row_size:
                pooled.append(pool(maps))
        return maps, pooled

    def disentangle(self, last_map: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of the encoder, from the maps of `convolve` to the appearance and pose features."""
        features = run_layers(_section(self.encoder, 3 * len(MAP_ROWS), None), last_map)
        return features[:, : self.settings.appearance_size], features[:, self.settings.appearance_size :]

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 1: the appearance and pose features of frames [N, C, 64, columns] in [0, 1]."""
        appearance, pose = self.disentangle(self.convolve(frames)[0])
        return self._add_colours(appearance, frames), pose

    def decode(self, appearance: Tensor, pose: Tensor) -> Tensor:
        """Eq. 2."""
        return run_layers(self.decoder, torch.cat([appearance, pose], 1))

    def gait_feature(self, pose: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Eq. 7 on pose features [B, T, D]."""
        return ops.lstm_gait_feature(pose, self.identity.lstm, lengths=lengths)

    def add_mirrors(self, clips: Tensor) -> Tensor:
        """With `mirror`, each clip is followed by its mirror image."""
        return torch.stack([clips, clips.flip(-1)], 1).flatten(0, 1) if self.settings.mirror else clips

    def scan(self, clips: Tensor) -> tuple[list[Tensor], Tensor]:
        """What a walk's feature needs from clips [B, T, C, 64, columns] in [0, 1], after `add_mirrors`.

        Returns:
            Each map pooled over time, if there are row features, and the poses that the LSTM reads: the first
            frame's and every `frame_step`-th after it.
        """
        shape, frames, step = clips.shape[:2], self.settings.clip_frames, self.settings.frame_step
        last, pooled = self.convolve(
            clips.flatten(0, 1), lambda maps: pool_walks(_by_clip(maps, shape), frames, step)
        )
        read = _by_clip(last, shape)[:, ::step]
        return pooled, self._pose(read.flatten(0, 1).permute(0, 3, 1, 2)).unflatten(0, read.shape[:2])

    def summarise(self, rows: Sequence[Tensor], gait: Tensor) -> dict[str, Tensor]:
        """The `parts` [B, size], each of length 1, from `pool_rows` and eq. 7 on the results of `scan`."""
        parts = {"lstm": gait.float()}
        if self.settings.row_size:
            parts["rows"] = self.rows(rows).flatten(1)
        if self.settings.mirror:
            parts = {name: part.unflatten(0, (-1, 2)).sum(1) for name, part in parts.items()}
        return {name: nn.functional.normalize(part) for name, part in parts.items()}

    def join(self, parts: dict[str, Tensor]) -> Tensor:
        """The features that are compared by cosine, [B, D] and of length 1. Call it outside autocast."""
        if self.settings.whiten:
            parts = {name: self.whitenings[name](part) for name, part in parts.items()}
        if not self.settings.row_size:
            return parts["lstm"]
        share = self.settings.lstm_share
        return torch.cat([share**0.5 * parts["lstm"], (1 - share) ** 0.5 * parts["rows"]], 1)

    def describe_parts(self, clips: Tensor) -> dict[str, Tensor]:
        """The `parts` of whole walks [B, T, C, 64, columns] in [0, 1]."""
        pooled_maps, pose = self.scan(self.add_mirrors(clips))
        return self.summarise([pool_rows(maps) for maps in pooled_maps], self.gait_feature(pose))

    def describe(self, clips: Tensor) -> Tensor:
        """Their features [B, D]."""
        return self.join(self.describe_parts(clips))

    def forward(
        self, clips: Tensor, labels: Tensor, t1: Tensor, t2: Tensor
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """The weighted terms of eq. 10, and the row features for the metric loss if the model has any.

        Args:
            clips: [B, T, C, 64, columns] in [0, 1]. Clips 2i and 2i + 1 are two walks of one subject.
            labels: [B].
            t1, t2: [K]. Frame `t2[k]` of each clip is decoded with the appearance of frame `t1[k]`.
        """
        settings, shape = self.settings, clips.shape[:2]
        last, pooled = self.convolve(clips.flatten(0, 1), lambda maps: pool_clips(maps.unflatten(0, shape)))
        appearance, pose = (x.unflatten(0, shape) for x in self.disentangle(last))
        terms = {"identity": self._identity_loss(pose, labels)}
        if settings.reconstruction_weight:
            decoded = self.decode(self._add_colours(_take(appearance, t1), _take(clips, t1)), _take(pose, t2))
            error = losses.cross_reconstruction_loss(decoded, _take(clips, t2))
            terms["reconstruction"] = settings.reconstruction_weight * error
        if settings.similarity_weight:
            terms["similarity"] = settings.similarity_weight * losses.gait_similarity_loss(pose)
        return terms, self.rows(pooled) if settings.row_size else None

    def _pose(self, last_map: Tensor) -> Tensor:
        """`disentangle` in eval mode without the appearance, which takes most of the last layer."""
        linear, norm = cast(list[Any], list(self.encoder)[-2:])
        own = slice(self.settings.appearance_size, None)
        pose = run_layers(_section(self.encoder, 3 * len(MAP_ROWS), -2), last_map) @ linear.weight[own].T
        mean, variance = norm.running_mean[own], norm.running_var[own]
        return nn.functional.batch_norm(pose, mean, variance, norm.weight[own], norm.bias[own], eps=norm.eps)

    def _add_colours(self, appearance: Tensor, frames: Tensor) -> Tensor:
        return appearance if self.colours is None else appearance + self.colours(frames)

    def _identity_loss(self, pose: Tensor, labels: Tensor) -> Tensor:
        match self.settings.identity_loss:
            case "incremental":
                return self.identity(pose, labels)
            case "metric":
                gait = nn.functional.normalize(self.gait_feature(pose))[:, None]
                weight = LSTM_WEIGHT * self.settings.metric_weight
                return weight * losses.metric_loss(gait, labels, LSTM_TEMPERATURE)
            case "averaged":
                return losses.averaged_identity_loss(self.identity, pose, labels)
            case "single":
                return losses.single_identity_loss(self.identity, pose, labels)
            case "autoencoder":
                gait = self.gait_feature(pose)
                identity = nn.functional.cross_entropy(self.identity.classifier(gait), labels)
                return identity + self.replay(gait, pose)


def _section(layers: nn.Sequential, start: int, stop: int | None) -> nn.Sequential:
    return nn.Sequential(*list(layers)[start:stop])


def _by_clip(maps: Tensor, shape: torch.Size) -> Tensor:
    """[B, T, rows, columns, channels], which is how the convolutions leave them in memory."""
    return maps.permute(0, 2, 3, 1).unflatten(0, shape)


def _take(clips: Tensor, times: Tensor) -> Tensor:
    return clips.index_select(1, times).flatten(0, 1)
