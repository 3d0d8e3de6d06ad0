"""`prepare` under kills, full disks, changing sources and several ranks."""

import logging
import os
import random
import resource
import shutil
import signal

import pytest

from gaitfast.data import prepare
from gaitfast.errors import GaitfastError
from tests.training.processes import in_child, on_ranks

WALKS = 7


@pytest.fixture
def source(tmp_path, masks, save):
    for subject in range(WALKS):  # with a blank frame each, and one walk that is too short
        frames = masks[: 3 if subject == 2 else 5 + subject]
        save(tmp_path / f"source/{subject}/nm-01/090", [*frames, 0 * masks[0]])
    return tmp_path / "source"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "stores/store"


def everything(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_as_if_left_alone(source, store):
    prepare(source, fresh := source.with_name("fresh"), workers=1)
    assert everything(store) == everything(fresh) and [*store.parent.iterdir()] == [store]
    shutil.rmtree(fresh)


def run(source, store, workers=1):
    """The numbers of the walks that it had to align."""
    done = []
    prepare(source, store, workers=workers, progress=lambda stage, count, total: done.append(count))
    return done


def interrupt(source, store, after):
    def progress(stage, done, total):
        if done == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare(source, store, workers=1, progress=progress)
    assert not store.exists()


def die(source, store, after):
    def progress(stage, done, total):
        if done == after:
            os.kill(os.getpid(), signal.SIGKILL)

    prepare(source, store, workers=1, progress=progress)


def fill_the_disk(source, store, size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    return run(source, store)


@pytest.mark.parametrize("after", [1, 3, WALKS])
def test_ctrl_c_loses_no_walk(source, store, either, caplog, after):
    caplog.set_level(logging.INFO)
    source = either(source)
    interrupt(source, store, after)
    assert run(source, store, workers=2) == list(range(after + 1, WALKS + 1))
    assert f"Resuming after {after} of {WALKS}" in caplog.text
    assert_as_if_left_alone(source, store)


def test_nor_does_a_kill(source, store, either):
    source = either(source)
    for after in (2, 5):
        assert in_child(die, source, store, after) == -signal.SIGKILL
    assert run(source, store) == [6, 7]
    assert_as_if_left_alone(source, store)


def test_what_a_power_cut_damaged_is_done_again(source, store):
    rng = random.Random(0)
    for _ in range(15):
        interrupt(source, store, rng.randint(1, WALKS))
        work = store.with_name(".store.partial")
        file = rng.choice(sorted([*work.glob("*.journal"), *work.rglob("*.bin")]))
        data = file.read_bytes()
        cut = rng.randrange(len(data))
        file.write_bytes(data[:cut] + rng.choice([b"", bytes(len(data) - cut), data[cut:] + b"{"]))
        run(source, store)
        assert_as_if_left_alone(source, store)
        shutil.rmtree(store)


@pytest.mark.parametrize("change", ["edit", "remove", "rename"])
def test_a_walk_that_changed_is_read_again(source, store, change):
    interrupt(source, store, 5)
    walk = source / "3/nm-01/090"
    if change == "edit":
        (walk / "001.png").write_bytes((walk / "002.png").read_bytes())
    elif change == "remove":
        (walk / "001.png").unlink()
    else:
        walk.rename(walk.with_name("108"))
    assert run(source, store) == [4, 5, 6, 7]
    assert_as_if_left_alone(source, store)


@pytest.mark.parametrize("options", [{"levels": "subject/view/condition"}, {"include": "00[1-5].png"}])
def test_other_options_start_again(source, store, options):
    interrupt(source, store, 5)
    prepare(source, store, workers=1, **options)
    prepare(source, fresh := source.with_name("fresh"), workers=1, **options)
    assert everything(store) == everything(fresh)
    with pytest.raises(GaitfastError, match="already exists"):
        run(source, store)


def test_a_mistyped_source_costs_no_progress(source, store):
    interrupt(source, store, 6)
    with pytest.raises(GaitfastError, match="doesn't exist"):
        run(source / "absent", store)
    assert run(source, store) == [7]


def test_a_finished_store_is_recognised_and_never_replaced(source, store):
    summary = prepare(source, store, workers=1)
    before = everything(store)
    assert prepare(source, store, workers=1) == summary
    shutil.rmtree(source / "6")
    with pytest.raises(GaitfastError, match="already exists"):
        run(source, store)
    assert everything(store) == before and [*store.parent.iterdir()] == [store]


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_full_disk_is_named_and_the_same_command_resumes(source, store, either, size):
    source = either(source)
    error = in_child(fill_the_disk, source, store, size)
    assert isinstance(error, GaitfastError) and "too large" in str(error) and not store.exists()
    assert run(source, store)[0] == (1 if size == 10 else 5)
    assert_as_if_left_alone(source, store)


def test_a_second_process_is_refused_while_one_writes(source, store):
    errors = []

    def progress(stage, done, total):
        if done == 1:
            errors.append(in_child(run, source, store))

    prepare(source, store, workers=1, progress=progress)
    assert "Another process is writing" in str(errors[0])
    assert_as_if_left_alone(source, store)


def test_ranks_share_the_walks_and_write_the_same_store(source, store, either):
    source = either(source)
    assert on_ranks(3, run, source, store) == [[1, 2], [], []]
    assert_as_if_left_alone(source, store)


@pytest.mark.parametrize("after", [1, 5])
def test_ranks_resume_what_one_process_began(source, store, after):
    interrupt(source, store, after)
    assert on_ranks(2, run, source, store) == [list(range(after + 1, 4)), []]
    assert_as_if_left_alone(source, store)


def test_a_failure_on_one_rank_stops_all_and_they_resume(source, store):
    errors = on_ranks(2, fill_the_disk, source, store, 100_000)  # only the second share is larger
    assert all("too large" in str(error) for error in errors)
    assert on_ranks(2, run, source, store) == [[], []]
    assert_as_if_left_alone(source, store)
