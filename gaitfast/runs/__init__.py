"""A run: the folder that training writes and everything else reads.

docs/runs.md specifies the format. Every later release must open the runs that this one writes.
"""

from gaitfast.runs.loading import Embedder, load, load_recogniser
from gaitfast.runs.record import Record
from gaitfast.runs.run import Run

__all__ = ["Embedder", "Record", "Run", "load", "load_recogniser"]
