"""GaitNet: Zhang et al., "Gait Recognition via Disentangled Representation Learning", CVPR 2019."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.models.layers import run_layers
from gaitfast.models.settings import GaitNetSettings

ROWS = 64
SLOPE = 0.2


def central_columns(frames: np.ndarray, columns: int) -> np.ndarray:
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


def _lstm(settings: GaitNetSettings) -> nn.LSTM:
    lstm = nn.LSTM(settings.pose_size, settings.lstm_size, settings.lstm_layers, batch_first=True)
    # Under the stock initialisation little of the input survives three layers, and training starts slowly.
    for name, weight in lstm.named_parameters():
        if name.startswith("weight_ih"):
            nn.init.kaiming_normal_(weight)
    return lstm


def cross_reconstruction_loss(decoded: Tensor, frames: Tensor) -> Tensor:
    """Eq. 3, averaged over the frames [N, C, H, W]."""
    return nn.functional.mse_loss(decoded.float(), frames, reduction="sum") / len(frames)


def gait_similarity_loss(pose: Tensor) -> Tensor:
    """Eq. 4, averaged over the pairs. `pose` is [B, T, D], where clips 2i and 2i + 1 show one subject."""
    means = pose.float().mean(1)
    return (means[0::2] - means[1::2]).square().sum(1).mean()


class GaitNet(nn.Module):
    """The encoder, the decoder, and the LSTM with its classifier over the training identities."""

    def __init__(self, settings: GaitNetSettings, channels: int, identities: int) -> None:
        super().__init__()
        self.settings = settings
        widths = [channels, *(settings.width << layer for layer in range(4))]
        top = (widths[-1], ROWS // 16, settings.columns // 16)
        features = settings.appearance_size + settings.pose_size
        self.encoder = _encoder(widths, top, features)
        self.decoder = _decoder(widths, top, features)
        self.identity = ops.LstmIdentityLoss(_lstm(settings), nn.Linear(settings.lstm_size, identities))

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 1: the appearance and pose features of frames [N, C, 64, columns] in [0, 1]."""
        features = run_layers(self.encoder, frames)
        return features[:, : self.settings.appearance_size], features[:, self.settings.appearance_size :]

    def decode(self, appearance: Tensor, pose: Tensor) -> Tensor:
        """Eq. 2."""
        return run_layers(self.decoder, torch.cat([appearance, pose], 1))

    def gait_feature(self, pose: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Eq. 7 on pose features [B, T, D]."""
        return ops.lstm_gait_feature(pose, self.identity.lstm, lengths=lengths)

    def forward(self, clips: Tensor, labels: Tensor, t1: Tensor, t2: Tensor) -> dict[str, Tensor]:
        """The weighted terms of eq. 10.

        Args:
            clips: [B, T, C, 64, columns] in [0, 1]. Clips 2i and 2i + 1 are two walks of one subject.
            labels: [B].
            t1, t2: [K]. Frame `t2[k]` of each clip is decoded with the appearance of frame `t1[k]`.
        """
        appearance, pose = (x.unflatten(0, clips.shape[:2]) for x in self.encode(clips.flatten(0, 1)))
        decoded = self.decode(_take(appearance, t1), _take(pose, t2))
        reconstruction = cross_reconstruction_loss(decoded, _take(clips, t2))
        return {
            "identity": self.identity(pose, labels),
            "reconstruction": self.settings.reconstruction_weight * reconstruction,
            "similarity": self.settings.similarity_weight * gait_similarity_loss(pose),
        }


def _take(clips: Tensor, times: Tensor) -> Tensor:
    return clips.index_select(1, times).flatten(0, 1)
