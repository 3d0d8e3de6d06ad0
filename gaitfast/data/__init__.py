"""From silhouettes, or frames with masks, to the prepared store that training and evaluation read."""

from gaitfast.data.store import Store, Walk

__all__ = ["Store", "Walk"]
