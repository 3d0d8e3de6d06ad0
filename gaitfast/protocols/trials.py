"""A protocol laid over some walks: the galleries, one a view, and the probes that meet them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from gaitfast.data import Walk
from gaitfast.protocols.labels import select
from gaitfast.protocols.protocol import ProbeSet, Protocol, load_protocol, pick, self_match

POOLED = "all"  # the view of a gallery that holds every view
LENDERS = ("casia-b", "casia-c", "ou-mvlp", "fvg", "casia-a", "casia-e", "ccpg", "sustech1k", "grew")
LENT = ("gallery", "probes", "skip_views", "camera_before", "rank_by", "unlabelled")


class _Gallery(NamedTuple):
    view: str
    walks: tuple[int, ...]
    drops_own_view: bool


class Trials:
    """
    Attributes:
        gallery, probes: indices of walks. `gallery` is the galleries in a row, each sorted by subject.
        views, sizes, starts: each gallery's view, number of walks and first row in `gallery`.
        met: for each probe set, bool [probes, galleries]: whether that probe is matched against that gallery.
        skipped: for each probe set that leaves out probes without a match, how many those are.
        subjects: the names behind the numbers in `gallery_subjects` and `probe_subjects`.
        entries: int [subjects, galleries]: how many walks each subject has in each gallery.
        dropped: int [probes, galleries]: how many of its own subject's walks a probe doesn't meet.
        genuine: the same for those that it does meet.
    """

    def __init__(self, protocol: Protocol, walks: Sequence[Walk], indices: Sequence[int]) -> None:
        self.protocol = protocol = with_probes(protocol, walks)
        enrolled, probing = _candidates(protocol, walks, indices)
        if protocol.camera_before:
            walks = [replace(walk, view=walk.view.partition(protocol.camera_before)[0]) for walk in walks]
        meetings = {
            name: _meetings(name, probes, walks, pick(walks, enrolled, protocol.gallery_of(probes)), probing)
            for name, probes in (protocol.probes or {}).items()
        }
        galleries = sorted({gallery for met in meetings.values() for gallery in met})
        self.gallery = [index for gallery in galleries for index in gallery.walks]
        self.views = [gallery.view for gallery in galleries]
        self.sizes = [len(gallery.walks) for gallery in galleries]
        self.starts = list(accumulate(self.sizes, initial=0))[:-1]
        self.probes = sorted({*chain.from_iterable(chain(*met.values()) for met in meetings.values())})

        self.subjects = sorted({walks[index].subject for index in self.gallery + self.probes})
        numbers = {subject: number for number, subject in enumerate(self.subjects)}
        self.gallery_subjects, self.probe_subjects = (
            np.array([numbers[walks[index].subject] for index in group], int)
            for group in (self.gallery, self.probes)
        )
        self.gallery_views, self.probe_views = (
            np.array([walks[index].view for index in group], str) for group in (self.gallery, self.probes)
        )
        self.entries = np.zeros((len(numbers), len(galleries)), int)
        np.add.at(self.entries, (self.gallery_subjects, np.arange(len(galleries)).repeat(self.sizes)), 1)
        self.dropped = np.zeros((len(self.probes), len(galleries)), int)
        for number, gallery in enumerate(galleries):
            if gallery.drops_own_view:
                counts = Counter((walks[index].subject, walks[index].view) for index in gallery.walks)
                self.dropped[:, number] = [counts[walks[i].subject, walks[i].view] for i in self.probes]
        self.genuine = self.entries[self.probe_subjects] - self.dropped

        self.met: dict[str, np.ndarray] = {}
        self.skipped: dict[str, int] = {}
        for name, probes in (protocol.probes or {}).items():
            met = np.zeros(self.genuine.shape, bool)
            for gallery, members in meetings[name].items():
                met[np.searchsorted(self.probes, members), galleries.index(gallery)] = True
            if probes.unenrolled == "skip":
                self.skipped[name] = int((met & (self.genuine == 0)).any(1).sum())
                met &= self.genuine > 0
            if met.any():
                self.met[name] = met

    def rows(self, galleries: range) -> slice:
        """Where these galleries lie in `gallery`."""
        return slice(self.starts[galleries[0]], self.starts[galleries[-1]] + self.sizes[galleries[-1]])

    def own_walks(self, rows: np.ndarray, gallery: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[P, K] each: the places of these probes' subjects in a gallery, and which are met or dropped.

        The others are padding.
        """
        entries, subjects = self.entries[:, gallery], self.probe_subjects[rows, None]
        steps = np.arange(entries[subjects].max(initial=1))
        real = steps < entries[subjects]
        columns = ((entries.cumsum() - entries)[subjects] + steps) * real
        dropped = real & (self.dropped[rows, gallery, None] > 0)
        if dropped.any():
            dropped &= self.gallery_views[self.starts[gallery] + columns] == self.probe_views[rows, None]
        return columns, real & ~dropped, dropped


def with_probes(protocol: Protocol, walks: Sequence[Walk]) -> Protocol:
    """A protocol that only splits subjects gets the gallery and probes of the data set that it meets."""
    if protocol.probes or protocol.rotation:
        return protocol
    conditions = {walk.condition for walk in walks}
    names = sorted(LENDERS, key=lambda name: name != protocol.name.lower())  # GREW's conditions are OU-MVLP's
    for lender in map(load_protocol, ["gait3d"] if protocol.probe_walks else names):
        sets = (lender.probes or {}).values()
        if any(select(conditions, s.conditions) and select(conditions, lender.gallery_of(s)) for s in sets):
            return replace(protocol, **{name: getattr(lender, name) for name in LENT})
    return protocol


def unlabelled_probes(protocol: Protocol, walks: Sequence[Walk]) -> list[int]:
    return with_probes(protocol, walks).unlabelled_probes(walks)


def walk_name(walk: Walk) -> str:
    """As `probe_walks` has it."""
    return f"{walk.subject}-{walk.condition}-{walk.view}"


def _candidates(
    protocol: Protocol, walks: Sequence[Walk], indices: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The walks that may be in a gallery, and those that may probe."""
    skipped = select((walks[index].view for index in indices), protocol.skip_views or [])
    unlabelled = set(protocol.unlabelled_probes(walks))
    kept = [index for index in indices if walks[index].view not in skipped and index not in unlabelled]
    if not (listed := set(protocol.probe_walks or ())):
        return kept, kept
    probing = [index for index in kept if walk_name(walks[index]) in listed]
    return sorted(set(kept) - set(probing)), probing


def _meetings(
    name: str, probes: ProbeSet, walks: Sequence[Walk], enrolled: Sequence[int], probing: Sequence[int]
) -> dict[_Gallery, list[int]]:
    """The probes that meet each of the probe set's galleries."""
    members = sorted(enrolled, key=lambda index: walks[index].subject)
    galleries = {POOLED: members} if probes.gallery_views == "pooled" else _by_view(walks, members)
    groups = _by_view(walks, pick(walks, probing, probes.conditions, probes.views))
    meetings = {}
    for view, gallery in galleries.items():
        met = [index for own, group in groups.items() if probes.meets(own, view) for index in group]
        if not set(met).isdisjoint(gallery):
            raise self_match(name)
        if met and gallery:
            meetings[_Gallery(view, tuple(gallery), probes.own_view == "drop")] = met
    return meetings


def _by_view(walks: Sequence[Walk], indices: Sequence[int]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index in indices:
        groups[walks[index].view].append(index)
    return groups
