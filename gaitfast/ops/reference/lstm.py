from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn


class Unrolled:
    """A batch-first LSTM in elementary ops. PyTorch's own lacks forward mode, `vmap` and, on a GPU, second
    derivatives.
    """

    batch_first = True

    def __init__(self, weights: list[Tensor], dropout: Tensor | None = None) -> None:
        self.dropout = dropout  # [layers − 1, T, B, hidden], factors of the later layers' inputs
        self.layers = [weights[start : start + 4] for start in range(0, len(weights), 4)]

    def __call__(self, x: Tensor) -> tuple[Tensor, None]:
        for layer, (weight_ih, weight_hh, bias_ih, bias_hh) in enumerate(self.layers):
            if layer and self.dropout is not None:
                x = x * self.dropout[layer - 1].transpose(0, 1)
            hidden = cell = x.new_zeros(x.shape[0], weight_hh.shape[1])
            outputs = []
            for gates in (x @ weight_ih.T + bias_ih + bias_hh).unbind(1):
                i, f, g, o = (gates + hidden @ weight_hh.T).chunk(4, 1)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                hidden = o.sigmoid() * cell.tanh()
                outputs.append(hidden)
            x = torch.stack(outputs, 1)
        return x, None


def _running_means(
    features: Tensor, lstm: nn.LSTM | Unrolled, lengths: Tensor | None
) -> tuple[Tensor, Tensor]:
    """GaitNet eq. 7 at every step, [B, T, hidden], and the step numbers from 1."""
    steps = torch.arange(1, features.shape[1 if lstm.batch_first else 0] + 1, device=features.device)
    if lengths is None:
        outputs = lstm(features)[0]
    elif isinstance(lstm, nn.LSTM) and lstm.bidirectional:  # the way back starts at each clip's own end
        packed = rnn.pack_padded_sequence(features, lengths.cpu(), lstm.batch_first, enforce_sorted=False)
        outputs = rnn.pad_packed_sequence(lstm(packed)[0], lstm.batch_first, total_length=len(steps))[0]
    else:
        is_real = steps <= lengths[:, None]
        outputs = lstm(torch.where((is_real if lstm.batch_first else is_real.T)[..., None], features, 0))[0]
    outputs = outputs if lstm.batch_first else outputs.transpose(0, 1)
    return outputs.cumsum(1, dtype=torch.promote_types(outputs.dtype, torch.float32)) / steps[:, None], steps


def lstm_gait_feature(features: Tensor, lstm: nn.LSTM | Unrolled, *, lengths: Tensor | None = None) -> Tensor:
    """GaitNet eq. 7."""
    means, _ = _running_means(features, lstm, lengths)
    if lengths is None:
        return means[:, -1]
    return means[torch.arange(len(means), device=means.device), lengths - 1]


def lstm_identity_loss(
    features: Tensor,
    lstm: nn.LSTM | Unrolled,
    classifier: Callable[[Tensor], Tensor],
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
