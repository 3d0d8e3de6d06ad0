"""A seeded mutation fuzzer for the parsers that read users' files.

    python -m tests.data.fuzz --seconds 30 --seed 1 [TARGET ...]

A parser may return, or refuse with its own error. Anything else is a find, and so is an input that takes
seconds or gigabytes. Finds are written to the current folder; keep each as a case in test_fuzz.py.
"""

import argparse
import io
import json
import pickle
import random
import re
import resource
import shutil
import tarfile
import time
import traceback
import zipfile
from contextlib import suppress
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from gaitfast.core.files import contents_checksum
from gaitfast.data import Store
from gaitfast.data.pickles import decode_array
from gaitfast.data.readers import SUFFIXES, plan_source
from gaitfast.data.readers.base import Request
from gaitfast.data.readers.manifest import parse_manifest
from gaitfast.data.sources import Scanner
from gaitfast.errors import GaitfastError
from gaitfast.imaging.images import decode_frame
from gaitfast.imaging.kinds import kind_of
from gaitfast.imaging.pictures import decode_gei
from gaitfast.imaging.skips import UnusableFrame

REFUSALS = (GaitfastError, UnusableFrame)
STORE = Path(__file__).with_name("store-version-1.zip")
SLOW_SECONDS = 2
TOKENS = [
    *(bytes([byte]) * size for byte in (0, 0x7F, 0x80, 0xFF) for size in (1, 2, 4, 8)),
    *b'" , ; \t \n \r / \\ .. - -1 0 1e9 NaN null [] {} true 99999999999 \xef\xbb\xbf \xed\xa0\x80'.split(
        b" "
    ),
    b"9" * 5000,
    b"[" * 5000,
]
MANIFEST = b'Path;subject;condition;view;masks\r\n1/a/0;001;"a;b";0;\r\n\r\n1\\a\\0\\;002;a;0;1/a/0\r\n'


def mutate(data, seeds, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        at = rng.randrange(min(len(data), rng.choice([64, 1024, 10**9])) + 1)  # headers come first
        donor = rng.choice(seeds)
        start = rng.randrange(len(donor))
        piece = rng.choice([rng.randbytes(1), rng.choice(TOKENS), donor[start : start + rng.randrange(60)]])
        data[at : at + rng.choice([len(piece), len(piece), 0, rng.randrange(30)])] = piece
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.05 else data)


def figure():
    mask = np.zeros((24, 16), np.uint8)
    mask[2:22, 5:11] = 255
    return mask


def saved(mode, format):
    Image.fromarray(figure()).convert(mode).save(file := io.BytesIO(), format)
    return file.getvalue()


def image_seeds():
    modes = {"PNG": "1 L P RGB RGBA I;16", "JPEG": "L RGB", "BMP": "1 L P RGB", "PPM": "1 L RGB I;16"}
    return [b"P2\n# text\n2 1\n9\n1 9\n", *(saved(mode, key) for key in modes for mode in modes[key].split())]


def read_image(data, folder):
    with suppress(UnusableFrame):
        decode_frame(data)
        kind_of(data)
    decode_gei(data)  # a mask, scaled


def pickle_seeds():
    arrays = [np.ones((2, 3), "u1"), np.ones((2, 1, 3), ">f4").T, np.ones((2, 2, 2), "?").transpose(1, 0, 2)]
    return [pickle.dumps(array, protocol) for array, protocol in product(arrays, range(6))]


def archive_seeds():
    frames = [(f"1/a/0/{number}.png", saved("L", "PNG")) for number in range(5)]
    pickles = [(f"{'é' * 60}/a/0/0.pkl", pickle.dumps(np.stack([figure()] * 5)))]
    faces = [("a_up_sad_open_2.pgm", saved("L", "PPM"))]
    seeds = []
    for members in (frames, pickles, faces, [("manifest.csv", MANIFEST), *frames]):
        for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
                for name, data in members:
                    archive.writestr(zipfile.ZipInfo(name), data, method)
            seeds.append(file.getvalue())
        for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT) * 2:
            with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
                for name, data in [*members, ("inner.zip", seeds[1])][: len(members) + len(seeds) % 2]:
                    info = tarfile.TarInfo(name)
                    info.size = len(data)
                    archive.addfile(info, io.BytesIO(data))
            seeds.append(file.getvalue().rstrip(b"\0") + bytes(1536))
    return seeds


def read_archive(data, folder):
    """With the checksums of tar's headers put right, or hardly a mutation would get past them."""
    data = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
    (folder / "source.zip").write_bytes(data)
    with TemporaryDirectory(dir=folder) as scratch:
        plan = plan_source(folder / "source.zip", None, Scanner(Path(scratch), SUFFIXES), Request())
        for job in plan.jobs.values():
            job()


def index_seeds():
    return [json.dumps(json.loads(zipfile.ZipFile(STORE).read("store.json"))).encode()]


def read_index(data, folder):
    """With its checksum put right, likewise."""
    if not (folder / "store").exists():
        shutil.unpack_archive(STORE, folder / "store")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        checksum = contents_checksum(json.loads(data)["contents"])
        data = re.sub(rb'(?<="contents_crc32": )\d+', b"%d" % checksum, data)
    (folder / "store/store.json").write_bytes(data)
    store = Store(folder / "store")
    for index in range(len(store.walks)):
        assert store.frames(index).shape[2:] == store.masks(index).shape[1:] == store.geis[index].shape


def mutate_json(data, seeds, rng):
    """Mostly swaps whole values, which keeps the text parsable."""
    if rng.random() < 0.3:
        return mutate(data, seeds, rng)
    values = list(re.finditer(rb'\[[\d, ]*\]|"[^"]*"|\w+', data))
    old, new = rng.choice(values), rng.choice([rng.choice(values)[0], rng.choice(TOKENS)])
    return data[: old.start()] + new + data[old.end() :]


TARGETS = {  # seeds, mutation, parser
    "image": (image_seeds, mutate, read_image),
    "pickle": (pickle_seeds, mutate, lambda data, folder: decode_array(data).sum()),
    "manifest": (lambda: [MANIFEST], mutate, lambda data, folder: parse_manifest(data, "walks.csv")),
    "archive": (archive_seeds, mutate, read_archive),
    "index": (index_seeds, mutate_json, read_index),
}


def inputs(target, seed):
    make_seeds, change, _ = TARGETS[target]
    seeds, rng = make_seeds(), random.Random(seed)
    while True:
        yield change(rng.choice(seeds), seeds, rng)


def is_accepted(target, data, folder):
    try:
        TARGETS[target][2](data, folder)
    except REFUSALS:
        return False
    return True


def fuzz(target, seed, seconds, folder):
    finds, accepted, end = {}, 0, time.process_time() + seconds
    for tried, data in zip(count(1), inputs(target, seed)):  # noqa: B007 - printed below
        start = time.process_time()
        try:
            accepted += is_accepted(target, data, folder)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            finds.setdefault(f"{type(error).__name__} at {place.filename}:{place.lineno}", data)
        if time.process_time() - start > SLOW_SECONDS:
            finds.setdefault("slow", data)
        if start > end:
            break
    print(f"{target}: {tried:,} inputs, {accepted:,} accepted, {len(finds)} finds")
    for number, (cause, data) in enumerate(finds.items()):
        Path(name := f"find-{target}-{seed}-{number}").write_bytes(data)
        print(f"  {name}: {cause}")
    return len(finds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=30, help="of CPU time, for each target")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)
    with TemporaryDirectory() as scratch:
        total = sum(fuzz(target, options.seed, options.seconds, Path(scratch)) for target in options.targets)
    raise SystemExit(total > 0)
