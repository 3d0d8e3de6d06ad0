"""Soft masks of people, by a background model, by a network or from the user."""

from pathlib import Path

from gaitfast.video.masks.masker import Masker, People
from gaitfast.video.masks.networks import load_network
from gaitfast.video.masks.supplied import MaskFolder, MaskVideo
from gaitfast.video.options import NETWORKS, VideoOptions

__all__ = ["Masker", "People", "make_masker"]


def make_masker(options: VideoOptions, source: Path | None = None) -> Masker:
    """A masker for one video, for any masks but the default."""
    if isinstance(options.masks, Masker):
        return options.masks
    if options.masks in NETWORKS:
        return load_network(options.masks, Path(options.weights) if options.weights else None, options.device)
    path = Path(options.masks)
    return MaskFolder(path, source) if path.is_dir() else MaskVideo(path)
