"""A protocol laid over some walks: the galleries, one a view, and the probes that meet them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np

from gaitfast.data import Walk
from gaitfast.protocols.protocol import ProbeSet, Protocol, load_protocol, pick, self_match

POOLED = "all"  # the view of a gallery that holds every view
LENDERS = ("casia-b", "casia-c", "ou-mvlp", "fvg", "casia-a")

_Gallery = tuple[str, tuple[int, ...]]  # its view and its walks


class Trials:
    """
    Attributes:
        gallery, probes: indices of walks. `gallery` is the galleries in a row, each sorted by subject.
        views, sizes, starts: each gallery's view, number of walks and first row in `gallery`.
        met: for each probe set, bool [probes, galleries]: whether that probe is matched against that gallery.
        subjects: the names behind the numbers in `gallery_subjects` and `probe_subjects`.
        entries: int [subjects, galleries]: how many walks each subject has in each gallery.
    """

    def __init__(self, protocol: Protocol, walks: Sequence[Walk], indices: Sequence[int]) -> None:
        self.protocol = protocol = with_probes(protocol, walks)
        meetings = {
            name: _meetings(name, probes, protocol.gallery_of(probes), walks, indices)
            for name, probes in (protocol.probes or {}).items()
        }
        galleries = sorted({gallery for met in meetings.values() for gallery in met})
        self.gallery = [index for _, members in galleries for index in members]
        self.views = [view for view, _ in galleries]
        self.sizes = [len(members) for _, members in galleries]
        self.starts = list(accumulate(self.sizes, initial=0))[:-1]

        self.probes = sorted({*chain.from_iterable(chain(*met.values()) for met in meetings.values())})
        self.probe_views = np.array([walks[index].view for index in self.probes], str)
        self.met: dict[str, np.ndarray] = {
            name: np.stack([np.isin(self.probes, met.get(gallery, [])) for gallery in galleries], 1)
            for name, met in meetings.items()
            if met
        }

        self.subjects = sorted({walks[index].subject for index in self.gallery + self.probes})
        numbers = {subject: number for number, subject in enumerate(self.subjects)}
        self.gallery_subjects, self.probe_subjects = (
            np.array([numbers[walks[index].subject] for index in group], int)
            for group in (self.gallery, self.probes)
        )
        self.entries = np.zeros((len(numbers), len(galleries)), int)
        np.add.at(self.entries, (self.gallery_subjects, np.arange(len(galleries)).repeat(self.sizes)), 1)

    def rows(self, galleries: range) -> slice:
        """Where these galleries lie in `gallery`."""
        return slice(self.starts[galleries[0]], self.starts[galleries[-1]] + self.sizes[galleries[-1]])


def with_probes(protocol: Protocol, walks: Sequence[Walk]) -> Protocol:
    """A protocol that only splits subjects gets the gallery and probes of the data set that it meets."""
    if protocol.probes or protocol.rotation:
        return protocol
    conditions = {walk.condition for walk in walks}
    for lender in map(load_protocol, LENDERS):
        probed = {name for probes in (lender.probes or {}).values() for name in probes.conditions}
        if conditions & set(lender.gallery or []) and conditions & probed:
            return replace(protocol, gallery=lender.gallery, probes=lender.probes)
    return protocol


def _meetings(
    name: str, probes: ProbeSet, enrolled: list[str], walks: Sequence[Walk], indices: Sequence[int]
) -> dict[_Gallery, list[int]]:
    """The probes that meet each of the probe set's galleries."""
    members = sorted(pick(walks, indices, enrolled), key=lambda index: walks[index].subject)
    galleries = {POOLED: members} if probes.gallery_views == "pooled" else _by_view(walks, members)
    groups = _by_view(walks, pick(walks, indices, probes.conditions, probes.views))
    meetings = {}
    for view, gallery in galleries.items():
        met = [index for own, group in groups.items() if probes.meets(own, view) for index in group]
        if not set(met).isdisjoint(gallery):
            raise self_match(name)
        if met and gallery:
            meetings[view, tuple(gallery)] = met
    return meetings


def _by_view(walks: Sequence[Walk], indices: Sequence[int]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[walks[index].view].append(index)
    return groups
