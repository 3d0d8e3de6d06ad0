"""Takes an installed gaitfast through every dependency: from files to a report, and from video to a name."""

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import av
import numpy as np
import torch

import gaitfast
from gaitfast import demo
from gaitfast.data import write_synthetic_store
from gaitfast.data.walkers import Outfit, Walker, render_walk
from gaitfast.imaging.images import encode_png
from gaitfast.ops.native import native

FLOOR = 60  # cross-view rank-1, where chance is 5% and untrained models stay under 45%


def command(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, "-P", "-m", "gaitfast", *map(str, arguments)], text=True)


def film(path: Path, person: int) -> Path:
    random, frames = np.random.default_rng(person), 75
    route = {
        "times": np.arange(frames) / 25,
        "background": np.full((240, 320, 3), 110, np.uint8),
        "feet": np.stack([np.linspace(290, 30, frames), np.full(frames, 200)], 1),
    }
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 25, width=320, height=240)
        for pixels, _ in render_walk(
            Walker.random(random), Outfit.random(random), view=90, height=130, **route
        ):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        file.mux(stream.encode())
    return path


def check_data_set(walkers: gaitfast.Store, folder: Path) -> None:
    with zipfile.ZipFile(folder / "masks.zip", "w") as archive:
        for index, walk in enumerate(walkers.walks):
            for number, mask in enumerate(walkers.masks(index)):
                name = f"{walk.subject}/{walk.condition}/{walk.view}/{number}.png"
                archive.writestr(name, encode_png(np.pad(mask, 8)))
    command("prepare", folder / "masks.zip", folder / "masks")
    options = ("--protocol", "synthetic", "--json", "--report", folder / "report.html")
    assert (
        json.loads(command("evaluate", "gei-lda", folder / "masks", *options))["rank1"]["same-view"] >= FLOOR
    )
    assert "<img" in (folder / "report.html").read_text()


def check_methods(walkers: gaitfast.Store, folder: Path) -> None:
    for method, settings in demo.SETTINGS.items():
        run = gaitfast.train(method, walkers, folder / method, protocol="synthetic", settings=settings)
        rank1 = gaitfast.evaluate(run, walkers, protocol="synthetic").rank1
        assert rank1["cross-view"] >= FLOOR, (method, rank1)


def check_bundled_models(walkers: gaitfast.Store, folder: Path) -> None:
    run, options = "pretrained", ("--protocol", "synthetic", "--json", "--no-report")
    assert json.loads(command("evaluate", run, walkers.path, *options))["rank1"]["same-view"] >= FLOOR
    for person, name in enumerate(["first", "second"]):
        gaitfast.enroll(run, folder / "people.db", name, film(folder / f"{name}.mp4", person))
    output = ("--json", "--annotate", folder / "named.mp4")
    [answer] = json.loads(command("identify", run, folder / "people.db", folder / "second.mp4", *output))
    assert answer["name"] == "second", answer


def main(release: str) -> None:
    assert torch.__version__.startswith(f"{release}."), torch.__version__
    command("selftest")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_synthetic_store(
            folder / "walkers", subjects=demo.SUBJECTS, views=demo.VIEWS, frames=demo.FRAMES, seed=0
        )
        check_data_set(gaitfast.Store(folder / "walkers"), folder)
        check_methods(gaitfast.Store(folder / "walkers"), folder)
        check_bundled_models(gaitfast.Store(folder / "walkers"), folder)
    print(f"{native.__file__} works with torch {torch.__version__}")


if __name__ == "__main__":
    main(sys.argv[1])
