"""GaitNet's losses. The incremental identity loss, eq. 9, is an op."""

import torch
from torch import Tensor, nn

from gaitfast import ops
from gaitfast.core import distributed


def cross_reconstruction_loss(decoded: Tensor, frames: Tensor) -> Tensor:
    """Eq. 3, averaged over the frames [N, C, H, W]."""
    return nn.functional.mse_loss(decoded.float(), frames, reduction="sum") / len(frames)


def gait_similarity_loss(pose: Tensor) -> Tensor:
    """Eq. 4, averaged over the pairs. `pose` is [B, T, D], where clips 2i and 2i + 1 show one subject."""
    means = pose.float().mean(1)
    return (means[0::2] - means[1::2]).square().sum(1).mean()


def single_identity_loss(identity: ops.LstmIdentityLoss, pose: Tensor, labels: Tensor) -> Tensor:
    """Eq. 6: classifies the LSTM's last output."""
    return nn.functional.cross_entropy(identity.classifier(identity.lstm(pose)[0][:, -1]), labels)


def averaged_identity_loss(identity: ops.LstmIdentityLoss, pose: Tensor, labels: Tensor) -> Tensor:
    """Eq. 8, which is eq. 9 with all the weight on the last step."""
    weights = pose.new_zeros(pose.shape[1], dtype=torch.float32)
    weights[-1] = len(weights)
    return identity(pose, labels, step_weights=weights)


class SequenceDecoder(nn.Module):
    """The second half of an LSTM autoencoder (Srivastava et al., 2015), whose code is the gait feature."""

    def __init__(self, lstm_size: int, pose_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(lstm_size, lstm_size, batch_first=True)
        self.output = nn.Linear(lstm_size, pose_size)

    def forward(self, gait: Tensor, pose: Tensor) -> Tensor:
        """The squared error, a frame, of replaying the poses [B, T, D] backwards from `gait` [B, hidden]."""
        replayed = self.output(self.lstm(gait[:, None].expand(-1, pose.shape[1], -1))[0])
        return (replayed.float() - pose.detach().flip(1)).square().sum(2).mean()


def metric_loss(rows: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """In each row of the body, a clip must pick its own subject's clips out of the batch.

    Args:
        rows: [B, rows, D], each of length 1.
    """
    # Every rank's clips are rivals, so that the loss doesn't depend on the number of ranks.
    rows, labels = distributed.gather_rows(rows), distributed.gather_rows(labels)
    by_row = rows.transpose(0, 1)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logits = (by_row @ by_row.transpose(1, 2)).float().div(temperature).masked_fill(itself, -1e4)
    same = ((labels[:, None] == labels) & ~itself).float()
    return -(logits.log_softmax(2) * (same / same.sum(1, keepdim=True))).sum(2).mean()
