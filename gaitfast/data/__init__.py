"""From data sets in many layouts to the prepared store that training and evaluation read."""

from gaitfast.data.clips import ClipBatch, ClipDataset, SubjectSampler, collate_clips
from gaitfast.data.preparing import Summary, prepare
from gaitfast.data.readers.single import NeedsMasks, read_walk
from gaitfast.data.store import Store
from gaitfast.data.walkers import write_synthetic_store
from gaitfast.imaging.pictures import read_gei, read_image
from gaitfast.imaging.walks import AlignedWalk, Walk

__all__ = [
    "AlignedWalk",
    "ClipBatch",
    "ClipDataset",
    "NeedsMasks",
    "Store",
    "SubjectSampler",
    "Summary",
    "Walk",
    "collate_clips",
    "prepare",
    "read_gei",
    "read_image",
    "read_walk",
    "write_synthetic_store",
]
