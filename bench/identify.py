"""How often `identify` names enrolled people, and strangers, at its default false-accept rate.

    python -m bench.identify casia-c ARCHIVE [--run RUN]
    python -m bench.identify synthetic [--run RUN]

Without --run, a model is first trained with default settings.
"""

import argparse
import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gaitfast.core.progress import silent
from gaitfast.data import prepare, write_synthetic_store
from gaitfast.data.walkers import Outfit
from gaitfast.errors import GaitfastError
from gaitfast.gallery import Identifier, Track
from gaitfast.gallery.file import add_walks
from gaitfast.gallery.tracks import OpenTracks, WalkModel, read_sightings
from gaitfast.training import train
from gaitfast.video.options import DEFAULT_OPTIONS
from tests.video.scenes import Walk, film

DRAWS = 100
WALKERS = range(2000, 2030)  # no synthetic store has these
OUTFITS = {"enrolled": {}, "other colours": {}, "and a coat": {"coat": True}, "and a bag": {"bag": True}}

Sources = dict[tuple[str, str], Path]  # by person and condition
Tracks = dict[tuple[str, str], Track]


def read_tracks(model: WalkModel, sources: Sources) -> Tracks:
    """Each source's longest track, found as `enroll` and `identify` find it."""
    tracks = {}
    for key, source in sources.items():
        try:
            found = OpenTracks(model).follow(read_sightings(source, model, DEFAULT_OPTIONS, silent))
            tracks[key] = max(found, key=lambda track: track.usable)
        except GaitfastError as error:
            print(f"Left out: {error}")
    return tracks


def trial(
    run: Path, tracks: Tracks, enrolled: Sequence[str], conditions: Sequence[str]
) -> dict[str, list[bool]]:
    """Whether each other walk of the enrolled is named, by kind; and whether each stranger's walk is."""
    walks = {key: track for key, track in tracks.items() if key[0] in enrolled and key[1] in conditions}
    with TemporaryDirectory() as folder:
        gallery, digest = Path(folder, "gallery"), next(iter(walks.values())).model.digest
        add_walks(gallery, digest, [track.as_walk(person) for (person, _), track in walks.items()])
        identifier = Identifier(run, gallery)
    outcomes = defaultdict(list)
    for (person, condition), track in tracks.items():
        answer = identifier.answer(track)
        if person not in enrolled:
            outcomes["strangers named"].append(answer.name is not None)
        elif condition not in conditions:
            outcomes[condition.rstrip("0123456789")].append(answer.name == person)
            outcomes["all named"].append(answer.name == person)
            outcomes["misnamed"].append(answer.name not in (None, person))
            outcomes["nearest is right"].append([match.name for match in answer.matches[:1]] == [person])
    return outcomes


def report(run: Path, sources: Sources, conditions: Sequence[str], sizes: Sequence[int]) -> None:
    tracks = read_tracks(WalkModel(run), sources)
    people, rng = sorted({person for person, _ in tracks}), np.random.default_rng(0)
    print(f"{len(people)} people, {len(tracks)} walks; means over {DRAWS} draws of who is enrolled")
    for size in sizes:
        draws = [trial(run, tracks, list(rng.permutation(people)[:size]), conditions) for _ in range(DRAWS)]
        kinds = sorted({kind for draw in draws for kind in draw})
        shares = (f"{kind} {np.mean([x for draw in draws for x in draw[kind]]):.1%}" for kind in kinds)
        worst = max(np.mean(draw["strangers named"]) for draw in draws)
        print(f"{size} enrolled: {', '.join(shares)} ({worst:.1%} in the worst draw)")


def casia_c(archive: Path, run: Path | None, folder: Path) -> None:
    shutil.unpack_archive(archive, folder / "silhouettes")
    if run is None:
        prepare(archive, folder / "data")
        run = train("gaitnet", folder / "data", folder / "run", protocol="casia-c").path
    walks = sorted(
        folder.glob("silhouettes/**/[0-9][0-9][0-9]/f[nsqb]0[0-3]"), key=lambda path: -len(path.parts)
    )
    sources = {(path.parent.name, path.name): path for path in walks if path.parent.name > "024"}
    half = len({person for person, _ in sources}) // 2
    report(run, sources, ["fn00", "fn01"], [1, half])


def synthetic(run: Path | None, folder: Path) -> None:
    if run is None:
        write_synthetic_store(folder / "data", subjects=30, views=("054", "090", "126"), frames=40, seed=0)
        run = train("gaitnet", folder / "data", folder / "run", protocol="synthetic").path
    sources = {}
    for person in WALKERS:
        rng = np.random.default_rng(person)
        for name, extras in OUTFITS.items():
            walker, (pace, swing) = Walk.of(person).walker, rng.normal(1, (0.03, 0.08))
            paced = {"cadence": walker.cadence * pace, "stride": walker.stride * pace}
            walker = replace(walker, **paced, arm_swing=walker.arm_swing * swing)
            heights = (rng.uniform(0.45, 0.65),) * 2
            walk = Walk(walker, Outfit.random(rng, **extras), heights=heights, phase=rng.uniform(0, 1))
            sources[str(person), name] = film(folder / f"{person} {name}.mp4", [walk])
    report(run, sources, ["enrolled"], [1, 10, 20])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", choices=["casia-c", "synthetic"])
    parser.add_argument("archive", type=Path, nargs="?")
    parser.add_argument("--run", type=Path)
    arguments = parser.parse_args()
    if arguments.data == "casia-c" and arguments.archive is None:
        parser.error("casia-c needs its archive")
    logging.getLogger("gaitfast.gallery").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder:
        if arguments.data == "synthetic":
            synthetic(arguments.run, Path(folder))
        else:
            casia_c(arguments.archive, arguments.run, Path(folder))


if __name__ == "__main__":
    main()
