"""Which level of a tree holds the subjects: read rightly, or refused with the option that says so."""

import pickle
import random
import re
from itertools import product

import pytest

from gaitfast.data.readers import images, videos
from gaitfast.data.sources import File, Folder
from gaitfast.errors import GaitfastError
from tests.data.trees import WALK, labels


def expand(tree):
    """Paths from text such as "a,b/c d/e", which is a/c, b/c and d/e."""
    levels = ([level.split(",") for level in branch.split("/")] for branch in tree.split())
    return ["/".join(path) for branch in levels for path in product(*branch)]


def walks(tree, suffix, levels=None):
    entries = [File(path + suffix, 0, "") if suffix else Folder(path) for path in expand(tree)]
    return (videos.READER if suffix else images.FOLDERS).label(entries, levels).walks()


def subjects(tree, suffix, levels=None):
    return ",".join(sorted({subject for subject, _, _ in walks(tree, suffix, levels)}))


@pytest.mark.parametrize("suffix", ["", ".mp4"])
@pytest.mark.parametrize("wrapper", ["", "wrap/", "Data/2024/"])
@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("al,bo/coat,bag/side,front", "al,bo"),
        ("al/coat,bag/side,front", "al"),
        ("al,bo/kitchen,garden/door,window", "al,bo"),
        ("al,bo/session1,session2/side", "al,bo"),
        ("al,bo/gallery,probe/090", "al,bo"),
        ("al/gallery/090 al/probe/000,045,090", "al"),
        ("al,bo/coat,jeans,skirt/side", "al,bo"),
        ("al,bo/1,2,3,4/00,45", "al,bo"),
        ("al/walk1,walk2/side bo/walk3,walk4/side", "al,bo"),
        ("015,090/nm-01,nm-02/000,090", "015,090"),
        ("00001,00002/00,01/000,015", "00001,00002"),
        ("000,001/U0_D0,U0_D0_BG/01_0,02_0", "000,001"),
        ("0002/camid1_videoid2,camid3_videoid2/seq0 0003/camid7_videoid1,camid9_videoid1/seq0", "0002,0003"),
        ("train/001,002/nm-01/090 test/075/nm-01/090", "001,002,075"),
        ("gallery/al,bo/coat/side probe/al,bo/bag/side", "al,bo"),
    ],
)
def test_a_clear_tree_needs_no_option(tree, expected, wrapper, suffix):
    assert subjects(" ".join(wrapper + branch for branch in tree.split()), suffix) == expected


@pytest.mark.parametrize("people", ["001", "p1", "fyc", "Zoë,alice", "1,2,3"])
@pytest.mark.parametrize("conditions", ["a,b,c,d", "1,2,3,4", "t1,t2,t3,t4", "walk1,walk2", "monday,tuesday"])
def test_a_small_tree_with_many_conditions_needs_no_option(people, conditions):
    for wrapper, views in product(("", "wrap/"), ("090", "left,right", "x,y")):
        assert subjects(f"{wrapper}{people}/{conditions}/{views}", "") == people


def test_the_takes_of_one_person_are_not_people_in_a_wrapping_folder():
    assert subjects("001/a,b,c/side", ".mp4") == "001"
    for tree in ("fyc/1,2,3/side", "fyc/1,2,3/side/any"):
        with pytest.raises(GaitfastError, match=r"--levels subject/condition/view\S*  \(subjects fyc;"):
            walks(tree, ".mp4")


@pytest.mark.parametrize("suffix", ["", ".mp4"])
@pytest.mark.parametrize(
    ("tree", "expected"),
    [
        ("north/1,2/090 south/3,4/090", "1,2,3,4"),
        ("train/00001/4XPn test/00002/etaG", "00001,00002"),
        ("train/al,bo/a,b test/cy/a,b", "al,bo,cy"),
        ("gallery,probe/al,bo/090", "al,bo"),
        ("session1,session2/001,002/000,090", "001,002"),
        ("Data/al,bo/a,b", "al,bo"),
        ("wrap/al/walk1", "al"),
        ("north/al,bo/090 south/cy,di/090", "al,bo,cy,di"),
        ("lab,street/al,bo,cy/side,front", "al,bo,cy"),
        ("1,2/al,bo,cy/090", "al,bo,cy"),
        ("north,south/al,bo/00_1", "al,bo"),
        ("wrap/x/al_walk,bo_walk", "al_walk,bo_walk"),
        ("north,south/001,002/090", "001,002"),
        ("north,south/al,bo/walk1,walk2", "al,bo"),
        ("nm-01,bg-01/al,bo/090", "al,bo"),
        ("000,090/001,002/nm-01", "001,002"),
        ("001,002/000,090/nm-01,nm-02", "001,002"),
        ("2023,2024/001,002/nm-01/090", "001,002"),
        ("train/001,002/nm-01/090 test/gallery/075/nm-01/090", "001,002,075"),
        ("001,002/high,low/scene1/bg,nm/000,090/1,2", "001,002"),
    ],
)
def test_a_doubtful_tree_is_read_rightly_or_with_an_option_that_it_shows(tree, expected, suffix):
    try:
        found = [walks(tree, suffix)]
        assert suffix, "only videos have layouts with fewer levels"
    except GaitfastError as error:
        levels = re.findall(r"^  --levels (\S+)", str(error), re.MULTILINE)
        found = [walks(tree, suffix, each) for each in levels]
    assert expected in [",".join(sorted({subject for subject, _, _ in each})) for each in found]
    assert all(len(each) == len(expand(tree)) for each in found)


def test_names_that_a_data_set_has_are_read_at_any_depth():
    assert subjects("train/fyc/00_1 test/gallery/hy/00_1 train/fyc/fyc/00_2", "") == "fyc,hy"


def test_groups_of_any_name_never_become_the_subjects():
    rng = random.Random(0)

    def names(count):
        return ",".join("".join(rng.choices("qxzjkvw", k=6)) for _ in range(count))

    for _ in range(50):
        conditions = names(rng.randint(1, 3))
        tree = " ".join(
            f"{names(1)}/{names(rng.randint(2, 5))}/{conditions}" for _ in range(rng.randint(1, 4))
        )
        with pytest.raises(GaitfastError, match=r"--levels (skip/)?subject/condition "):
            walks(tree, "")


def test_probes_without_a_subject_are_not_offered_as_one():
    with pytest.raises(GaitfastError, match="--include train") as error:
        walks("train/00001,00002/a eval/probe/b eval/gallery/00001/c", "")
    assert "skip/subject" not in str(error.value)


def test_numbers_that_training_and_test_subjects_share_are_a_choice():
    tree = "train/00001,00002/a/0 test/00001,00002/b/0"
    for levels in (None, "subject/condition/view"):
        with pytest.raises(GaitfastError, match=r"(?s)different people.*subject/subject.*--include train"):
            walks(tree, "", levels)
    assert subjects(tree, "", "skip/subject/condition/view") == "00001,00002"
    assert subjects(tree, "", "subject/subject/condition/view").startswith("test-00001,test-00002,train-")


@pytest.mark.parametrize("kind", ["images", "pickles", "masks"])
def test_every_reader_refuses_and_obeys(tmp_path, scene, save, prepared, either, kind):
    for walk in ("train/al/a", "test/bo/a"):
        folder = save(tmp_path / "source" / walk, {"images": scene[1], "masks": scene[0]}.get(kind, []))
        if kind == "pickles":
            (folder / "a.pkl").write_bytes(pickle.dumps(scene[1]))
        elif kind == "masks":
            save(folder / "masks", scene[1])
    source = either(tmp_path / "source")
    with pytest.raises(GaitfastError, match=r"--levels skip/subject/condition  \(subjects al, bo;"):
        prepared(source)
    store, skipped = prepared(source, levels="skip/subject/condition")
    assert labels(store) == [("al", "a", "000"), ("bo", "a", "000")] and not skipped
    assert labels(prepared(source, levels="subject/view", include="test")[0]) == [("bo", "1", "a")]


def test_one_of_several_folders_below_the_views_is_picked(tmp_path, masks, save, prepared, either):
    for subject, (kind, length) in product(("0001", "0002"), {"Sils_raw": 6, "PCDs_sils": 9}.items()):
        save(tmp_path / f"source/{subject}/01-nm/000/{kind}", masks[:length])
    source = either(tmp_path / "source")
    with pytest.raises(GaitfastError, match="--levels subject/condition/view/skip "):
        prepared(source, include="Sils_raw")
    store, _ = prepared(source, include="Sils_raw", levels="subject/condition/view/skip")
    assert [(walk.subject, walk.view, walk.length) for walk in store.walks] == [
        ("0001", "000", 6),
        ("0002", "000", 6),
    ]


def test_a_pattern_picks_images_within_a_folder(tree, masks, save, prepared, either):
    save(tree / WALK, masks[:5], "{}.bmp")
    assert [walk.length for walk in prepared(either(tree), include="*.bmp")[0].walks] == [5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"levels": "person/view"}, "--levels takes subject"),
        ({"levels": "skip/skip/subject/view"}, "paths that end in skip/skip"),
        ({"include": "absent"}, "that match --include"),
    ],
)
def test_options_that_fit_nothing_are_refused(tree, prepared, options, cause):
    with pytest.raises(GaitfastError, match=cause):
        prepared(tree, **options)
