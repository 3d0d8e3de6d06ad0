"""What a reader is: layouts that name its walks, and a way to turn each into a job."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from gaitfast.data.layouts import Labelled, Labels, Layout, label
from gaitfast.data.sources import Entry, Folder, Source
from gaitfast.imaging.skips import Skip, UnusableFrame
from gaitfast.imaging.walks import Outcome
from gaitfast.video import VideoOptions

Job = partial[Outcome]


@dataclass(frozen=True)
class Request:
    """What the user asked for.

    Attributes:
        content: what the store should hold; None leaves that to the reader.
        masks: the masks that came with the walks.
        video: how to find people in videos and photographs, if the user said.
        levels, include: as for `prepare`.
    """

    content: str | None = None
    masks: Mapping[Labels, Folder] = field(default_factory=dict)
    video: VideoOptions | None = None
    levels: str | None = None
    include: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """A job for each walk. A job is a `partial` of a module's function, so that it can go to a worker.

    Attributes:
        content: what the store will hold, as in `Store.preprocessing`.
        workers: how many processes suit the jobs, if the user doesn't say; None is one a core.
        used: for the summary: which files the jobs read, by example.
        uses_gpu: the jobs may use CUDA, which a forked process can't.
        split: the data set's split file, which goes into the store.
    """

    content: str
    jobs: dict[Labels, Job]
    skips: list[Skip] = field(default_factory=list)
    workers: int | None = None
    used: list[str] = field(default_factory=list)
    uses_gpu: bool = False
    split: Path | None = None


@dataclass(frozen=True)
class Reader:
    """One format.

    Attributes:
        name: what its walks are, in messages.
        suffixes: of its files.
        layouts: tried on the paths of its entries.
        entries: the files or folders of a source that could each be one walk.
        plan: given the entries that fit a layout, by their labels.
        takes_masks: whether `plan` heeds the request's masks.
        unit: what messages call one of its entries.
    """

    name: str
    suffixes: tuple[str, ...]
    layouts: tuple[Layout, ...]
    entries: Callable[[Source], Iterable[Entry]]
    plan: Callable[[Mapping[Labels, Any], Request], Plan]
    takes_masks: bool = False
    unit: str = "walk"

    def label(self, entries: Iterable[Entry], levels: str | None) -> Labelled:
        """`levels` replaces the layouts, unless the files' own names hold their labels."""
        generic = [layout for layout in self.layouts if layout.levels]
        if levels is None or not generic:
            return label(entries, self.layouts)
        suffix = "".join(generic[0].example.partition(".")[1:])
        return label(entries, [replace(Layout.generic(levels, suffix), stated=True)])


def sample[T, U](read: Callable[[T], U], entries: Sequence[T], count: int) -> Iterator[U]:
    """Tries `count` entries from all over a data set, to learn its kind, and passes over unusable ones."""
    count = min(count, len(entries))
    for step in range(count):
        with suppress(UnusableFrame):
            yield read(entries[step * len(entries) // count])
