"""The rates of `enroll` and `identify` on real people, and the bundled model's threshold.

    python -m bench.identify DATA STORES [--run RUN] [--fit]

DATA holds casia-a.tar.gz, casia-c.tar.gz and kth/person01_walking_d1.mp4 and so on. Their stores are kept in
STORES; delete STORES/kth after a change to the video pipeline. --fit first writes the run's calibration from
the tuning subjects of every scene.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from gaitfast.data import AlignedWalk, Store, prepare
from gaitfast.evaluation.calibration import Calibration, Strangers, load_calibration, save_calibration
from gaitfast.gallery import FALSE_ACCEPT_RATE
from gaitfast.gallery.enrolling import APART_IN_A_VIDEO, halves
from gaitfast.imaging.align import assemble_walk, preprocessing
from gaitfast.models.recogniser import Recogniser
from gaitfast.runs import Run, load_recogniser
from gaitfast.runs.leaks import found_by_content
from gaitfast.video import TrackSummary, follow_people
from tests.toy import write_store

DRAWS = 500
SIZES = (1, 2, 5, 10)
TUNING = {"casia-a": 10, "casia-c": 24, "kth": 6}  # the first subjects, on whom settings may be chosen
PASSES = 4  # of a KTH video, as a rule


class Scene(NamedTuple):
    features: Tensor
    people: np.ndarray
    is_tuning: np.ndarray

    def only(self, rows: np.ndarray) -> "Scene":
        return Scene(self.features[rows.tolist()], self.people[rows], self.is_tuning[rows])


def kth_walks(folder: Path) -> Iterator[AlignedWalk]:
    """A walk for each pass that `enroll` would take."""
    for video in sorted(folder.glob("person*_walking_d*")):
        tracks, masks = {}, defaultdict(list)
        for sighting in follow_people(video):
            tracks.setdefault(sighting.track, TrackSummary(sighting.track)).add(sighting)
            masks[sighting.track] += [] if sighting.fault else [sighting.mask]
        walks = [track for track in tracks.values() if not track.problem]
        is_crowded = any(a.walks_beside(b) for a in walks for b in walks if a is not b)
        spans = ", ".join(f"{walk.start:.1f}-{walk.end:.1f} s ({walk.usable})" for walk in walks)
        print(f"{video.name}: {spans}{' REFUSED: several at once' * is_crowded}", flush=True)
        for number, walk in enumerate(walks, 1):
            labels = video.name[6:8], f"{video.name[17:19]}-{number}", "090"
            yield assemble_walk(labels, np.array(masks[walk.track]), None)


def read_scenes(data: Path, stores: Path, run: Run, recogniser: Recogniser) -> dict[str, Scene]:
    """Without the people who trained the run."""
    scenes = {}
    for name, tuning in TUNING.items():
        if not (stores / name).exists() and name == "kth":
            write_store(stores / name, kth_walks(data / name), preprocessing(colour=False))
        elif not (stores / name).exists():
            prepare(data / f"{name}.tar.gz", stores / name)
        store = Store(stores / name)
        first = sorted({walk.subject for walk in store.walks})[:tuning]
        trained = found_by_content(run, store, run.record.subjects)
        walks = {index: walk for index, walk in enumerate(store.walks) if walk.subject not in trained}
        people = np.array([walk.subject for walk in walks.values()])
        whole = Scene(recogniser.features(store, list(walks)), people, np.isin(people, first))
        parts = np.array([walk.condition[:2] if name == "kth" else walk.view for walk in walks.values()])
        scenes |= {f"{name} {part}": whole.only(parts == part) for part in sorted(set(parts))}
    return scenes


def rates(
    scores: np.ndarray, people: np.ndarray, calibration: Calibration, size: int, each: int
) -> np.ndarray:
    """The percent of strangers' walks that get a name, and of enrolled people's that get the right one."""
    rng, everyone, outcomes = np.random.default_rng(0), np.unique(people), []
    for _ in range(DRAWS):
        chosen = rng.permutation(everyone)[: min(size, len(everyone) - 1)]
        walks = [rng.permutation(np.flatnonzero(people == person))[:each] for person in chosen]
        gallery, is_enrolled = np.concatenate(walks), np.isin(people, chosen)
        is_named = scores[:, gallery].max(1) > calibration.threshold(FALSE_ACCEPT_RATE, map(len, walks))
        is_right = is_named & (people[gallery][scores[:, gallery].argmax(1)] == people)
        is_probe = is_enrolled & ~np.isin(np.arange(len(people)), gallery)
        outcomes.append(
            [is_named[~is_enrolled].sum(), is_right[is_probe].sum(), (~is_enrolled).sum(), is_probe.sum()]
        )
    totals = np.sum(outcomes, 0)
    return 100 * totals[:2] / np.maximum(totals[2:], 1)


def print_rates(
    title: str, scenes: dict[str, Scene], recogniser: Recogniser, calibration: Calibration
) -> None:
    print(f"\n{title}: % of strangers named / % of other walks named")
    cases = [(size, 1) for size in SIZES] + [(size, 3) for size in SIZES]
    print(f"{'people × walks enrolled':24}", *(f"{size:>7} × {each}" for size, each in cases))
    table = []
    for name, scene in scenes.items():
        scores = recogniser.similarity(scene.features, scene.features).cpu().numpy()
        table.append([rates(scores, scene.people, calibration, *case) for case in cases])
        print(f"{name:24}", *(f"{wrong:5.1f} /{right:4.0f}" for wrong, right in table[-1]))
    worst, mean = np.max(table, 0)[:, 0], np.mean(table, 0)[:, 1]
    print(
        f"{'worst / mean':24}",
        *(f"{wrong:5.1f} /{right:4.0f}" for wrong, right in zip(worst, mean, strict=True)),
    )


def print_kth(
    title: str,
    scenes: dict[str, Scene],
    recogniser: Recogniser,
    calibration: Calibration,
    tuning: tuple[bool, ...],
) -> None:
    """Everyone is enrolled, and the probes are those people's. A pass that wasn't found counts as wrong."""
    gallery, shares, totals = scenes["kth d1"], [], np.zeros(2, int)
    apart = calibration.usual_score(APART_IN_A_VIDEO)
    for name in ("kth d1", "kth d2", "kth d3", "kth d4"):
        scene = scenes[name].only(np.isin(scenes[name].is_tuning, tuning))
        nearest = recogniser.similarity(scene.features, gallery.features).argmax(1).cpu().numpy()
        found = np.unique(scene.people, return_counts=True)[1]
        right, passes = (gallery.people[nearest] == scene.people).sum(), np.maximum(found, PASSES).sum()
        videos = [scene.only(scene.people == person).features for person in set(scene.people)]
        refused = sum(len(v) > 1 and halves(recogniser.similarity(v, v))[1] < apart for v in videos)
        shares.append(
            f"{name[4:]}: {found.sum()} of {passes} passes, {refused} of {len(videos)} videos refused"
        )
        if name != "kth d1":
            shares[-1] += f", rank-1 {right / passes:.1%}"
            totals += right, passes
    print(f"\nKTH, {title}: rank-1 {totals[0] / totals[1]:.1%}", *shares, sep="\n  ")


def print_control(store: Store) -> None:
    """The nearest GEI, on the same crops."""
    geis, people = (
        store.geis[:].reshape(len(store.walks), -1),
        np.array([walk.subject for walk in store.walks]),
    )
    is_enrolled = np.array([walk.condition.startswith("d1") for walk in store.walks])
    nearest = cdist(geis[~is_enrolled], geis[is_enrolled]).argmin(1)
    print(f"\nKTH, nearest GEI: rank-1 {np.mean(people[is_enrolled][nearest] == people[~is_enrolled]):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("stores", type=Path)
    parser.add_argument("--run", default="pretrained")
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    recogniser = load_recogniser(run := Run(arguments.run), "cpu")
    scenes = read_scenes(arguments.data, arguments.stores, run, recogniser)
    if arguments.fit:
        tuning = [scene.only(scene.is_tuning) for scene in scenes.values()]
        fitted = [Strangers.among(recogniser, scene.features, scene.people) for scene in tuning]
        save_calibration(run, Calibration(fitted))
    calibration = load_calibration(run, recogniser)
    print(
        "Thresholds:",
        *(f"{calibration.threshold(FALSE_ACCEPT_RATE, [1] * n):.3f} for {n}," for n in (*SIZES, 1000)),
    )
    print_kth("everyone", scenes, recogniser, calibration, (True, False))
    print_kth("people 07 and up", scenes, recogniser, calibration, (False,))
    print_control(Store(arguments.stores / "kth"))
    print_rates("Everyone", scenes, recogniser, calibration)
    held_out = {name: scene.only(~scene.is_tuning) for name, scene in scenes.items()}
    print_rates("Without the tuning subjects", held_out, recogniser, calibration)


if __name__ == "__main__":
    main()
