import torch
from torch import Tensor, nn


def _running_means(features: Tensor, lstm: nn.LSTM, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """GaitNet eq. 7 at every step, [B, T, hidden], and the step numbers from 1."""
    steps = torch.arange(1, features.shape[1 if lstm.batch_first else 0] + 1, device=features.device)
    if lengths is not None:
        is_real = steps <= lengths[:, None]
        features = torch.where((is_real if lstm.batch_first else is_real.T)[..., None], features, 0)
    outputs = lstm(features)[0]
    outputs = outputs if lstm.batch_first else outputs.transpose(0, 1)
    return outputs.cumsum(1, dtype=torch.promote_types(outputs.dtype, torch.float32)) / steps[:, None], steps


def lstm_gait_feature(features: Tensor, lstm: nn.LSTM, *, lengths: Tensor | None = None) -> Tensor:
    """GaitNet eq. 7."""
    means, _ = _running_means(features, lstm, lengths)
    if lengths is None:
        return means[:, -1]
    return means[torch.arange(len(means), device=means.device), lengths - 1]


def lstm_identity_loss(
    features: Tensor,
    lstm: nn.LSTM,
    classifier: nn.Linear,
    labels: Tensor,
    *,
    lengths: Tensor | None = None,
    step_weights: Tensor | None = None,
) -> Tensor:
    """GaitNet eq. 9, averaged over the clips."""
    means, steps = _running_means(features, lstm, lengths)
    logits = classifier(means).flatten(0, 1)
    losses = nn.functional.cross_entropy(
        logits, labels[:, None].expand(-1, len(steps)).flatten(), reduction="none"
    )
    weights = steps.square() if step_weights is None else step_weights
    if lengths is not None:
        weights = torch.where(steps <= lengths[:, None], weights, 0)
    sums = (losses.view(-1, len(steps)) * weights).sum(1)
    return (sums / (len(steps) if lengths is None else lengths)).mean()
