"""Builds batches ahead of the training loop."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch
from torch import Tensor

AHEAD = 4


def prefetch(
    make_batch: Callable[[int], Sequence[Tensor]], steps: range, device: torch.device
) -> Iterator[list[Tensor]]:
    """Yields each step's tensors on the device, while a thread reads the next few from the store."""

    def load(step: int) -> Sequence[Tensor]:
        batch = make_batch(step)
        # A copy from pageable memory would wait for the GPU to drain.
        return [tensor.pin_memory() for tensor in batch] if device.type == "cuda" else batch

    with ThreadPoolExecutor(1, "gaitfast-loader") as pool:
        submitted = (pool.submit(load, step) for step in steps)
        pending = deque(islice(submitted, AHEAD))
        while pending:
            pending.extend(islice(submitted, 1))
            yield [tensor.to(device, non_blocking=True) for tensor in pending.popleft().result()]
