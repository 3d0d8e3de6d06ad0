"""Protocols: who trains, which walks form the gallery, and which probe it. Each is a TOML file."""

import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from gaitfast.core.files import PathLike, read_toml
from gaitfast.core.schema import NOT_EMPTY, PositiveInt, Schema, validate
from gaitfast.data import Walk
from gaitfast.errors import GaitfastError
from gaitfast.protocols.labels import sample, select

BUILT_IN = Path(__file__).parent
Names = Annotated[list[str], NOT_EMPTY]


class ProbeSet(Schema):
    """Walks that are each matched against one gallery view at a time, or against all of them pooled."""

    conditions: Names
    views: Names | None = None  # of the probes; by default all
    gallery: Names | None = None  # its conditions; by default the protocol's
    gallery_views: Literal["same", "other", "all", "pooled"] | Names | Annotated[dict[str, Names], NOT_EMPTY]
    own_view: Literal["keep", "drop"] = "keep"  # the gallery walks of a probe's subject from the probe's view
    unenrolled: Literal["wrong", "skip"] = "wrong"  # a probe whose subject the gallery lacks

    def meets(self, probe_view: str, gallery_view: str) -> bool:
        if isinstance(self.gallery_views, dict):
            return any(
                select([probe_view], [probes]) and select([gallery_view], galleries)
                for probes, galleries in self.gallery_views.items()
            )
        if isinstance(self.gallery_views, list):
            return bool(select([gallery_view], self.gallery_views))
        return self.gallery_views in ("all", "pooled", "same" if probe_view == gallery_view else "other")


class RotationTest(Schema):
    """A face protocol's test: the images in these conditions are turned from one view into the others."""

    conditions: Names
    source: str
    targets: Names
    unseen: bool = False  # of the subjects who didn't train, in place of those who did

    def __post_init__(self) -> None:
        if self.source in self.targets:
            raise ValueError(f"targets: must not hold the source, {self.source}")


class Unlabelled(Schema):
    """Probes whose subjects only the benchmark's server knows. Their views name them."""

    conditions: Names
    gallery: Names


class Protocol(Schema):
    """Who trains, and what is tested. The guide to evaluation describes the fields."""

    name: str
    data_set: str | None = None  # where several protocols share their subjects; by default the name
    subjects: PositiveInt | None = None  # in the whole data set; with fewer, figures are partial
    views: PositiveInt | None = None  # likewise
    test_subjects: PositiveInt | None = None  # likewise, for a model that was trained elsewhere
    train: PositiveInt | Literal["all", "half", "none"] | Names  # a count takes the first so many by name
    shuffle: int | None = None  # a seed: the first so many are then taken from a random order
    train_conditions: Names | None = None
    train_views: Names | None = None
    test: Names | None = None  # by default everyone else
    gallery: Names | None = None
    probes: Annotated[dict[str, ProbeSet], NOT_EMPTY] | None = None
    probe_walks: Names | None = None  # as subject-condition-view. Only they probe, and no gallery has them
    skip_views: Names | None = None  # neither probes nor gallery
    camera_before: Annotated[str, NOT_EMPTY] | None = None  # only the view up to this text counts
    rank_by: Literal["subjects", "walks"] = "subjects"
    unlabelled: Unlabelled | None = None
    rotation: RotationTest | None = None
    missing_split: str | None = None  # the split file of a built-in protocol, if it wasn't found

    def __post_init__(self) -> None:
        if self.rotation and (self.probes or self.gallery):
            raise ValueError("rotation: takes the place of gallery and probes, so leave those out")
        if self.shuffle is not None and isinstance(self.train, list):
            raise ValueError('shuffle: needs a count or "half" in train, not names')
        if self.gallery and not self.probes:
            raise ValueError("probes: missing")
        for name, probes in (self.probes or {}).items():
            if not self.gallery_of(probes):
                raise ValueError("gallery: missing")
            own_view = probes.gallery_views in ("same", "all", "pooled")
            is_listed = self.probe_walks or self.missing_split
            if own_view and not is_listed and set(probes.conditions) & set(self.gallery_of(probes)):
                raise self_match(name)

    @property
    def tests_training_subjects(self) -> bool:
        """As the face protocols of MvGSR's paper do, on other images."""
        return self.rotation is not None and not (self.rotation.unseen or self.test)

    def gallery_of(self, probes: ProbeSet) -> list[str]:
        return probes.gallery or self.gallery or []

    def split(self, walks: Sequence[Walk]) -> tuple[list[int], list[int]]:
        """The indices of the walks that train, and of the test subjects' walks or the test images."""
        subjects = self.labelled_subjects(walks)
        if self.missing_split and len(subjects) > (self.test_subjects or 0):
            raise GaitfastError(self.split_advice())
        trained = self._training_subjects(subjects)
        train = pick(walks, _of(trained, walks), self.train_conditions, self.train_views)
        tested = trained if self.tests_training_subjects else select(subjects, self.test) - trained
        if self.rotation is None:
            return train, _of(tested, walks)
        held_out = pick(walks, _of(tested, walks), self.rotation.conditions)
        views = [self.rotation.source, *self.rotation.targets]
        return sorted(set(train) - set(held_out)), pick(walks, held_out, None, views)

    def labelled_subjects(self, walks: Sequence[Walk]) -> set[str]:
        unlabelled = set(self.unlabelled_probes(walks))
        return {walk.subject for index, walk in enumerate(walks) if index not in unlabelled}

    def unlabelled_probes(self, walks: Sequence[Walk]) -> list[int]:
        return pick(walks, range(len(walks)), self.unlabelled.conditions) if self.unlabelled else []

    def split_advice(self) -> str:
        return (
            f"The protocol {self.name} takes its split from {self.missing_split}, which comes with OpenGait "
            "and was not found. Put it into the store, beside the store or the file of embeddings, or into "
            "the current folder."
        )

    def misfit(self, walks: Sequence[Walk], lack: str) -> GaitfastError:
        """An error that sets what the protocol expects beside what the data holds."""
        return GaitfastError(
            f"The protocol {self.name} finds {lack} in this data. It trains on {self._training_in_words()}"
            f"{self._test_in_words()}. The data has the subjects {sample(walk.subject for walk in walks)}, "
            f"the conditions {sample(walk.condition for walk in walks)} and the views "
            f"{sample(walk.view for walk in walks)}."
            + (f" {self.split_advice()}" if self.missing_split else "")
        )

    def _training_subjects(self, subjects: set[str]) -> set[str]:
        if isinstance(self.train, list):
            return select(subjects, self.train)
        order = sorted(subjects)
        if self.shuffle is not None:
            random.Random(self.shuffle).shuffle(order)
        shares = {"all": len(order), "half": len(order) // 2, "none": 0}
        return set(order[: self.train if isinstance(self.train, int) else shares[self.train]])

    def _training_in_words(self) -> str:
        if isinstance(self.train, int):
            words = f"the first {self.train} subjects"
        else:
            words = sample(self.train) if isinstance(self.train, list) else f"{self.train} of the subjects"
        if self.train_conditions:
            words += f" in the conditions {sample(self.train_conditions)}"
        return words + (f" from the views {sample(self.train_views)}" if self.train_views else "")

    def _test_in_words(self) -> str:
        if self.rotation:
            return (
                f", and rotates the conditions {sample(self.rotation.conditions)} from the view "
                f"{self.rotation.source} to {sample(self.rotation.targets)}"
            )
        if not self.probes:
            return ""
        sets = self.probes.values()
        views = [view for probes in sets for view in probes.views or []]
        return (
            f", and matches the conditions {sample(name for probes in sets for name in probes.conditions)}"
            + (f" from the views {sample(views)}" if views else "")
            + f" against {sample(name for probes in sets for name in self.gallery_of(probes))}"
        )


def self_match(probe_set: str) -> GaitfastError:
    return GaitfastError(
        f"The probe set {probe_set} would match gallery walks with themselves. Give it other conditions or "
        "views than its gallery's."
    )


def pick(
    walks: Sequence[Walk], indices: Sequence[int], conditions: Names | None, views: Names | None = None
) -> list[int]:
    """Those of the indices whose walks are in these conditions and views. None is any."""
    wanted = select((walks[index].condition for index in indices), conditions)
    visible = select((walks[index].view for index in indices), views)
    return [index for index in indices if walks[index].condition in wanted and walks[index].view in visible]


def _of(subjects: set[str], walks: Iterable[Walk]) -> list[int]:
    return [index for index, walk in enumerate(walks) if walk.subject in subjects]


def built_in_protocols() -> dict[str, Path]:
    return dict(sorted((file.stem, file) for file in BUILT_IN.glob("*.toml")))


def load_protocol(source: PathLike | Protocol, data: PathLike | None = None) -> Protocol:
    """A built-in protocol, a TOML file or one of OpenGait's splits. `NAME:VARIANT` picks a variant.

    Args:
        data: a store or a file of embeddings, where `gait3d` and `sustech1k` look for their split.
    """
    if isinstance(source, Protocol):
        return source
    file, variant = _locate(str(source))
    values = {
        "name": file.stem,
        **(_read_split(file) if file.suffix.lower() == ".json" else read_toml(file)),
    }
    variants = values.pop("variants", {})
    if variant is not None:
        if not isinstance(variants, dict) or not isinstance(variants.get(variant), dict):
            known = sample(variants) if isinstance(variants, dict) else ""
            raise GaitfastError(f"{values['name']} has no variant '{variant}'. It has {known or 'none'}.")
        values |= {"name": f"{values['name']}:{variant}", **variants[variant]}
    if "split" in values:
        split = str(values.pop("split"))
        values |= _find_split(split, data) if file.parent == BUILT_IN else _read_split(file.parent / split)
    return validate(Protocol, values, f"{file} is not a valid protocol")


def _locate(source: str) -> tuple[Path, str | None]:
    built_in, (stem, _, suffix) = built_in_protocols(), source.rpartition(":")
    for name, variant in ((source, None), (stem, suffix)):
        if (file := built_in.get(name, Path(name))).is_file():
            return file, variant
    raise GaitfastError(
        f"No protocol '{source}'. Give {', '.join(built_in)}, or the path of a TOML file or of a JSON split."
    )


class _Split(Schema):
    TRAIN_SET: Names
    TEST_SET: Names
    PROBE_SET: Names | None = None


def _find_split(name: str, data: PathLike | None) -> dict[str, Any]:
    """These lists may not be passed on, so the user's copy is read. The last place is OpenGait's own."""
    near = [] if data is None else [Path(data), Path(data).absolute().parent]
    for folder in (*near, Path(), Path("datasets", Path(name).stem)):
        if (folder / name).is_file():
            return _read_split(folder / name)
    return {"train": "none", "missing_split": name}


def _read_split(file: Path) -> dict[str, Any]:
    """OpenGait's split files name subjects, and for Gait3D the probes."""
    try:
        contents = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise GaitfastError(f"Can't read {file} as JSON: {error}.") from error
    if isinstance(contents, dict):
        contents = {name: contents[name] for name in _Split.__annotations__ if name in contents}
    split = validate(_Split, contents, f"{file} is not a split with the lists TRAIN_SET and TEST_SET")
    return {
        "train": split.TRAIN_SET,
        "test": split.TEST_SET,
        "subjects": len({*split.TRAIN_SET, *split.TEST_SET}),
        "test_subjects": len({*split.TEST_SET} - {*split.TRAIN_SET}),
        **({"probe_walks": split.PROBE_SET} if split.PROBE_SET else {}),
    }
