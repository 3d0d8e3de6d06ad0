"""From videos to names: enrolment, identification, and the gallery that holds the enrolled people."""

from typing import TYPE_CHECKING

from gaitfast.core.lazy import lazy_names

if TYPE_CHECKING:
    from gaitfast.gallery.enrolling import Enrolment, enroll
    from gaitfast.gallery.file import Person, list_people, remove_person
    from gaitfast.gallery.identifying import Answer, Identifier, Match, identify
    from gaitfast.gallery.tracks import GaitStream, Track

__all__ = [
    "Answer",
    "Enrolment",
    "GaitStream",
    "Identifier",
    "Match",
    "Person",
    "Track",
    "enroll",
    "identify",
    "list_people",
    "remove_person",
]

# The defaults are here so that the command line can show them without loading torch.
FALSE_ACCEPT_RATE = 0.05
MATCHES = 3

__getattr__, __dir__ = lazy_names(__name__)
