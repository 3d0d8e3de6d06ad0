"""A protocol laid over some walks: the galleries, one a view, and the probes that meet them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gaitfast.data import Walk
from gaitfast.evaluation.protocol import Protocol


class Trials:
    """
    Attributes:
        gallery, probes: indices of walks. The gallery is sorted by view.
        views, sizes: each gallery's view and number of walks.
        met: for each probe set, bool [probes, views]: whether that probe is matched against that gallery.
    """

    def __init__(self, protocol: Protocol, walks: Sequence[Walk], indices: Sequence[int]) -> None:
        enrolled = [index for index in indices if walks[index].condition in protocol.gallery]
        self.gallery = sorted(enrolled, key=lambda index: walks[index].view)
        sizes = Counter(walks[index].view for index in self.gallery)
        self.views, self.sizes = list(sizes), list(sizes.values())

        conditions = {condition for probes in protocol.probes.values() for condition in probes.conditions}
        self.probes = [index for index in indices if walks[index].condition in conditions]
        self.probe_views = np.array([walks[index].view for index in self.probes], str)
        self.met: dict[str, np.ndarray] = {}
        for name, probes in protocol.probes.items():
            met = [
                walks[index].condition in probes.conditions and probes.meets(walks[index].view, view)
                for index in self.probes
                for view in self.views
            ]
            if any(met):
                self.met[name] = np.reshape(met, (len(self.probes), len(self.views)))

        numbers: dict[str, int] = {}
        self.gallery_subjects, self.probe_subjects = (
            np.array([numbers.setdefault(walks[index].subject, len(numbers)) for index in group], int)
            for group in (self.gallery, self.probes)
        )
        # [subjects, views]: how many walks each subject has in each gallery
        self.entries = np.zeros((len(numbers), len(self.views)), int)
        np.add.at(self.entries, (self.gallery_subjects, np.arange(len(self.views)).repeat(self.sizes)), 1)
