"""From a video file to tracks of people, cut out and aligned as a store's frames are."""

from typing import TYPE_CHECKING

from gaitfast.core.lazy import lazy_names

if TYPE_CHECKING:
    from gaitfast.video.following import PeopleFollower, align_video, follow_people
    from gaitfast.video.frames import Frame, read_frames
    from gaitfast.video.listing import list_tracks
    from gaitfast.video.masks import Masker, People
    from gaitfast.video.options import UnusableVideo, VideoOptions
    from gaitfast.video.sightings import Sighting, TrackSummary

__all__ = [
    "Frame",
    "Masker",
    "People",
    "PeopleFollower",
    "Sighting",
    "TrackSummary",
    "UnusableVideo",
    "VideoOptions",
    "align_video",
    "follow_people",
    "list_tracks",
    "read_frames",
]

__getattr__, __dir__ = lazy_names(__name__)
