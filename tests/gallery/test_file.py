import multiprocessing
import os
import random
import resource
import shutil
import signal
import sqlite3
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from gaitfast.errors import GaitfastError
from gaitfast.gallery import file
from gaitfast.gallery.file import (
    EnrolledWalk,
    Person,
    add_walks,
    clean_name,
    list_people,
    read_walks,
    remove_person,
)

MODEL = "ab" * 32
FIXTURE = Path(__file__).with_name("gallery-version-1.sqlite")
fork = multiprocessing.get_context("fork")


def walk(name, number=0, size=4000):
    rng = random.Random(f"{name}{number}")
    return EnrolledWalk(name, rng.randbytes(16).hex(), 20 + number, rng.randbytes(size))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def gallery(tmp_path):
    path = tmp_path / "my people? 100% #1 ü.db"
    add_walks(path, MODEL, [walk("Ann"), walk("Ann", 1), walk("Bo")])
    return path


def test_walks_add_up_but_never_double(gallery):
    assert add_walks(gallery, MODEL, [walk("Bo"), walk("Bo", 2), walk("Bo", 2)]) == [walk("Bo", 2)]
    assert list_people(gallery) == [Person("Ann", 2, 41), Person("Bo", 2, 42)]
    assert list(files(gallery.parent)) == [gallery.name]


def test_a_gallery_that_has_one_walk_under_two_names_still_works(gallery):
    twice = walk("Ann")._replace(name="Cy")
    with file._transaction(gallery, write=True) as database:
        file._insert(database, MODEL, [twice])
    assert add_walks(gallery, MODEL, [twice, walk("Cy")]) == [walk("Cy")]
    assert remove_person(gallery, "Cy") == 2


def test_listing_loads_neither_torch_nor_ffmpeg(gallery):
    command = [sys.executable, "-X", "importtime", "-m", "gaitfast", "gallery", "list", gallery]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Ann" in done.stdout and "sqlite3" in loaded and not loaded & {"torch", "av", "cv2"}


def test_only_its_owner_can_read_it(gallery, tmp_path):
    (blank := tmp_path / "blank").touch(0o644)
    add_walks(blank, MODEL, [walk("Ann")])
    assert gallery.stat().st_mode & 0o777 == blank.stat().st_mode & 0o777 == 0o600


def test_version_1_still_opens(tmp_path):
    path = Path(shutil.copy(FIXTURE, tmp_path))
    walks = read_walks(path, MODEL)
    assert [(each.name, each.frames, struct.unpack("<2f", each.feature)) for each in walks] == [
        ("walker 1", 30, (1, 0)),
        ("walker 1", 40, (0.5, 0.75)),
        ("wälker 2", 50, (0, -1)),
    ]
    add_walks(path, MODEL, [walk("walker 3", size=8)])
    assert remove_person(path, "walker 1") == 2
    assert [person.name for person in list_people(path)] == ["walker 3", "wälker 2"]


@pytest.mark.parametrize("size", [12, 400, 9000])
def test_a_removed_person_leaves_no_byte_behind(size, tmp_path):
    path, rng = tmp_path / "gallery", random.Random(size)
    names = [f"{rng.getrandbits(64):016x}" for _ in range(12)]
    walks = [walk(rng.choice(names), number, size) for number in range(240)]
    for start in range(0, len(walks), 30):
        add_walks(path, MODEL, walks[start : start + 30])
    for name in names:
        gone, walks = [w for w in walks if w.name == name], [w for w in walks if w.name != name]
        assert remove_person(path, name) == len(gone)
        [left] = files(tmp_path).values()
        pieces = [w.feature[start : start + 12] for w in gone for start in (0, size // 3, size - 12)]
        assert not any(piece in left for piece in [name.encode(), *pieces])
        assert read_walks(path) == walks


def test_refusals_leave_the_file_alone(gallery):
    before = files(gallery.parent)
    with pytest.raises(GaitfastError, match="another model"):
        add_walks(gallery, "cd" * 32, [walk("Cy")])
    with pytest.raises(GaitfastError, match="another model"):
        read_walks(gallery, "cd" * 32)
    with pytest.raises(GaitfastError, match=r"Nobody .* 'A%'"):
        remove_person(gallery, "A%")
    with pytest.raises(GaitfastError, match="doesn't exist"):
        list_people(gallery.with_name("absent"))
    with pytest.raises(GaitfastError, match="doesn't exist"):
        remove_person(gallery.with_name("absent"), "Ann")
    with pytest.raises(GaitfastError, match="isn't a file"):
        add_walks(gallery.parent, MODEL, [walk("Cy")])
    assert files(gallery.parent) == before


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def foreign_database(path):
    path.unlink()
    execute(path, "PRAGMA journal_mode = WAL; CREATE TABLE walks (name)")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "version 2, newer"),
        (lambda path: execute(path, "UPDATE walks SET name = 'Al' WHERE name = 'Bo'"), "damaged"),
        (lambda path: execute(path, "UPDATE walks SET feature = 7"), "damaged"),
        (lambda path: execute(path, "DELETE FROM model"), "damaged"),
        (lambda path: execute(path, "DROP TABLE walks"), "damaged"),
        (lambda path: os.truncate(path, 9000), "damaged"),
        (lambda path: path.write_text("x"), "not a gallery"),
        (foreign_database, "not a gallery"),
    ],
)
def test_a_newer_damaged_or_foreign_file_is_refused_untouched(spoil, cause, gallery):
    spoil(gallery)
    before = files(gallery.parent)
    for use in (list_people, lambda p: remove_person(p, "Ann"), lambda p: add_walks(p, MODEL, [walk("Cy")])):
        with pytest.raises(GaitfastError, match=cause):
            use(gallery)
    assert files(gallery.parent) == before


def test_a_changed_byte_is_noticed_or_harmless(tmp_path):
    path, walks, rng = tmp_path / "gallery", [walk("Ann", size=40), walk("Bo", size=40)], random.Random(0)
    add_walks(path, MODEL, walks)
    whole = path.read_bytes()
    for position in (position for position, byte in enumerate(whole) if byte):
        spoilt = bytearray(whole)
        spoilt[position] ^= rng.randrange(1, 256)
        path.write_bytes(spoilt)
        try:
            assert read_walks(path, MODEL) == walks
        except GaitfastError:
            assert path.read_bytes() == spoilt


def test_a_full_disk_leaves_it_whole(gallery):
    def fill(limit):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(GaitfastError, match="as it was"):
            add_walks(gallery, MODEL, [walk("Cy", number) for number in range(20)])

    before = read_walks(gallery)
    for limit in (100, 6000, gallery.stat().st_size + 5000):
        process = fork.Process(target=fill, args=(limit,))
        process.start()
        process.join()
        assert process.exitcode == 0 and read_walks(gallery) == before


def test_a_kill_leaves_it_whole(gallery):
    three = [walk("Cy", number, 300_000) for number in range(3)]

    def churn(started):
        started.set()
        while True:
            add_walks(gallery, MODEL, three)
            remove_person(gallery, "Cy")

    before, rng = read_walks(gallery), random.Random(0)
    for _ in range(12):
        process = fork.Process(target=churn, args=(started := fork.Event(),))
        process.start()
        started.wait()
        time.sleep(rng.uniform(0, 0.04))
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert read_walks(gallery) in (before, before + three)


def test_processes_and_threads_may_write_at_once(tmp_path):
    path = tmp_path / "gallery"

    def write(name):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda number: add_walks(path, MODEL, [walk(name, number)]), range(8)))

    processes = [fork.Process(target=write, args=(name,)) for name in "ABCD"]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert sorted(read_walks(path)) == sorted(walk(name, number) for name in "ABCD" for number in range(8))


@pytest.mark.parametrize(
    "name", ["x'); DROP TABLE walks; --", "007", "1e3", "[red]李 :smile:", "می\u200cرود"]
)
def test_names_stay_text(name, gallery):
    add_walks(gallery, MODEL, [walk(clean_name(name))])
    assert {person.name for person in list_people(gallery)} == {"Ann", "Bo", name}
    assert remove_person(gallery, name) == 1


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "\x1b[2J", "a\0", "\udcff", "a\u202eb", "x" * 201])
def test_a_name_is_one_line_of_text(name):
    with pytest.raises(GaitfastError, match="A name must") as refusal:
        clean_name(name)
    assert str(refusal.value).isprintable()


def test_one_spelling_of_each_name():
    assert clean_name(" Zoe\u0308 ") == "Zoë"
