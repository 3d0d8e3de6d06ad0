"""From a video file to tracks of people, cut out and aligned as a store's frames are."""

from typing import TYPE_CHECKING

from gaitfast.core.lazy import lazy_names

if TYPE_CHECKING:
    from gaitfast.video.annotate import BoxLog, check_destination, write_annotated
    from gaitfast.video.decoding import Frame, read_frames
    from gaitfast.video.following import PeopleFollower, align_video, follow_people
    from gaitfast.video.listing import list_tracks
    from gaitfast.video.masks import Masker, People
    from gaitfast.video.options import VIDEO_SUFFIXES, UnusableVideo, VideoOptions
    from gaitfast.video.sightings import Sighting, TrackSummary

__all__ = [
    "VIDEO_SUFFIXES",
    "BoxLog",
    "Frame",
    "Masker",
    "People",
    "PeopleFollower",
    "Sighting",
    "TrackSummary",
    "UnusableVideo",
    "VideoOptions",
    "align_video",
    "check_destination",
    "follow_people",
    "list_tracks",
    "read_frames",
    "write_annotated",
]

__getattr__, __dir__ = lazy_names(__name__)
