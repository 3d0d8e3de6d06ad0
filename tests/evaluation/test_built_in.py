"""Each built-in protocol on a tree in its data set's own layout.

Everyone is a bar of their own width, so the nearest GEI is right unless a walk is drawn as somebody else.
"""

import json
import random
from dataclasses import replace
from itertools import product
from statistics import fmean

import cv2
import numpy as np
import pytest

from gaitfast.data import Store, prepare
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate, load_protocol

NM = [f"nm-0{number}" for number in range(1, 7)]
BG_CL = ["bg-01", "bg-02", "cl-01", "cl-02"]
VIEWS = ["036", "054", "072", "090"]
SUBJECTS = ["024", "025", "034", "035", "062", "063", "074", "075", "124"]


def write_tree(root, folder, subjects, conditions, views, missing=(), disguised=None):
    """`folder` gives a walk's folder from its labels. A missing walk leaves it empty."""
    for number, labels in enumerate(product(subjects, conditions, views)):
        (path := root / folder(*labels)).mkdir(parents=True, exist_ok=True)
        image, half = (
            np.zeros((72, 64), np.uint8),
            4 + subjects.index((disguised or {}).get(labels, labels[0])),
        )
        image[4:68, 32 - half : 32 + half] = 255
        for frame in range(0 if labels in missing else 5):
            marked, row = image.copy(), 8 + 10 * frame + number // 8**frame % 8
            marked[row, 31:33] = 0  # no two walks are the same
            png = cv2.imencode(".png", marked)[1]
            (path / f"{frame:03d}.png").write_bytes(png)
    return root


def prepared(source):
    prepare(source, source.with_name("store"), workers=1)
    return Store(source.with_name("store"))


def trained(protocol, store):
    walks = [store.walks[index] for index in load_protocol(protocol).split(store.walks)[0]]
    return [sorted({getattr(walk, label) for walk in walks}) for label in ("subject", "condition", "view")]


def check(protocol, store, shares):
    result = evaluate("gei", store.path, protocol=protocol)
    assert result.rank1 == pytest.approx({name: 100 * share for name, share in shares.items()})
    assert list(result.rank1) == list(shares)
    return result


@pytest.fixture(scope="module")
def casia_b(tmp_path_factory):
    missing = [("075", "nm-05", "054"), *(("124", condition, "036") for condition in NM[:4])]
    disguised = {("124", "cl-02", "090"): "075", ("025", "nm-06", "072"): "034"}
    root = tmp_path_factory.mktemp("casia-b") / "tree"
    return prepared(write_tree(root, "{}/{}/{}".format, SUBJECTS, NM + BG_CL, VIEWS, missing, disguised))


# 124 fails against 036, where 075 has one probe fewer from 054; and fails once more in a coat, from 090.
STANDARD = {"nm": (1 / 3 + 2 / 2 + 9) / 12, "bg": (3 / 2 + 9) / 12, "cl": (3 / 2 + 2 * 3 / 4 + 7) / 12}


@pytest.mark.parametrize(
    ("protocol", "subjects", "conditions", "views", "shares"),
    [
        ("casia-b", 7, BG_CL + NM, VIEWS, STANDARD),
        ("casia-b:nm", 7, NM, VIEWS, {"nm": STANDARD["nm"]}),
        ("casia-b:bg", 7, BG_CL[:2] + NM, VIEWS, {"bg": STANDARD["bg"]}),
        ("casia-b:cl", 7, BG_CL[2:] + NM, VIEWS, {"cl": STANDARD["cl"]}),
        ("casia-b-62", 5, BG_CL + NM, VIEWS, {"nm": (5 / 7 + 6 / 8 + 4) / 6}),
        ("casia-b-views", 1, NM, VIEWS, {"nm": (2 + 15 / 16) / 3}),
        ("casia-b-appearance", 3, BG_CL, VIEWS[1:], {"bg": (5 / 6 + 2) / 3, "cl": (5 / 6 + 1 + 11 / 12) / 3}),
        ("casia-b-appearance:same-clothes", 3, BG_CL, VIEWS[1:], {"bg": 1, "cl": (2 + 5 / 6) / 3}),
        ("casia-b-ablation", 7, BG_CL[2:] + NM, ["090"], {"cl": 1 / 2}),
    ],
)
def test_casia_b(casia_b, protocol, subjects, conditions, views, shares):
    assert trained(protocol, casia_b) == [SUBJECTS[:subjects], conditions, views]
    assert "9 of the 124 subjects" in " ".join(check(protocol, casia_b, shares).notes)


def test_missing_views_and_galleries_are_named(casia_b):
    notes = " ".join(evaluate("gei", casia_b.path, protocol="casia-b-62").notes)
    assert "nothing for the view 126" in notes and "4 of 15 probes have no gallery walk" in notes
    assert "4 of the 11 views" in notes
    typo = replace(load_protocol("casia-b"), gallery=["nm-01", "nm-2"])
    assert "no walks in nm-2." in " ".join(evaluate("gei", casia_b.path, protocol=typo).notes)
    assert "090 against 108" in evaluate("gei", casia_b.path, protocol="casia-b-appearance").notes[0]


def test_an_opengait_split_borrows_its_data_sets_probes(casia_b, tmp_path):
    (tmp_path / "CASIA-B.json").write_text(json.dumps({"TRAIN_SET": SUBJECTS[:3], "TEST_SET": SUBJECTS[7:]}))
    assert trained(tmp_path / "CASIA-B.json", casia_b)[0] == SUBJECTS[:3]
    check(tmp_path / "CASIA-B.json", casia_b, STANDARD)


def test_all_trains_on_everything_and_tests_nothing(casia_b):
    assert load_protocol("all").split(casia_b.walks) == (list(range(len(casia_b.walks))), [])
    with pytest.raises(GaitfastError, match="nobody to test"):
        evaluate("gei", casia_b.path, protocol="all")


def test_casia_a(tmp_path):
    subjects, faults = (
        [letter * 3 for letter in "abcdefghijkl"],
        ([("lll", "3", "90")], {("kkk", "4", "00"): "lll"}),
    )
    store = prepared(
        write_tree(tmp_path / "tree", "{0}/{2}_{1}".format, subjects, "1234", ["00", "90"], *faults)
    )
    assert trained("casia-a", store)[0] == subjects[:10]
    check("casia-a", store, {"cross-view": (3 / 4 + 1) / 2, "same-view": (3 / 4 + 1) / 2})


def test_casia_c(tmp_path):
    conditions = ["fn00", "fn01", "fn02", "fn03", "fs00", "fs01", "fq00", "fq01", "fb00", "fb01"]
    faults = (
        [("025", "fs00", ""), ("153", "fn00", "")],
        {("025", "fs01", ""): "153", ("153", "fb01", ""): "025"},
    )
    store = prepared(
        write_tree(tmp_path / "tree", "{}/{}".format, ["024", "025", "153"], conditions, [""], *faults)
    )
    assert trained("casia-c", store)[0] == ["024"]
    check("casia-c", store, {"fn": 1, "fs": 2 / 3, "fq": 1, "fb": 3 / 4})


def test_ou_mvlp(tmp_path):
    subjects = ["00001", "00002", "10305", "10306", "10307"]
    faults = [("00002", "01", "000"), ("10306", "00", "270")], {("10307", "00", "000"): "10306"}
    folder = "Silhouette_{2}-{1}/{0}".format
    store = prepared(
        write_tree(tmp_path / "tree", folder, subjects, ["00", "01"], ["000", "015", "270"], *faults)
    )
    assert trained("ou-mvlp", store)[0] == ["00001", "10305"]
    check("ou-mvlp", store, {"nm": fmean([2 / 3, 2 / 3, 2 / 3, 1, 1 / 2, 1])})


def test_fvg_under_both_splits(tmp_path):
    sessions = {"s1": ["001", "136", "139", "147"], "s2": ["148", "151", "152"], "s3": ["001"]}
    subjects, videos = sessions["s1"] + sessions["s2"], [f"s{s}-{v:02d}" for s in "123" for v in range(1, 13)]
    missing = [
        (name, video, "") for name, video in product(subjects, videos) if name not in sessions[video[:2]]
    ]
    missing += [("139", "s1-04", ""), ("152", "s2-02", "")]
    # A session's own probe sets meet only that session's gallery, where the nearest to 148 is 147.
    disguised = {("147", "s1-10", ""): "148", ("139", "s1-09", ""): "151", ("001", "s3-02", ""): "136"}

    def folder(subject, video, view):
        return f"session{video[1]}/{subject}_{video[3:]}"

    store = prepared(write_tree(tmp_path / "tree", folder, subjects, videos, [""], missing, disguised))
    assert trained("fvg", store)[0] == ["001", "136"]
    first = check("fvg", store, {"WS": 16 / 20, "CB": 1, "CL": 6 / 9, "CBG": 6 / 9, "All": 41 / 54})
    assert [figure.gallery_subjects for figure in first.probe_sets.values()] == [4, 2, 2, 2, 4]
    check("fvg:shuffled", store, {"WS": 19 / 23, "CB": 1, "CL": 3 / 6, "CBG": 3 / 6, "All": 53 / 66})

    galleries = {
        figure.gallery_subjects
        for figure in evaluate("gei", store, protocol="fvg:shuffled").probe_sets.values()
    }
    assert galleries == {4}  # the five test subjects of both sessions, of whom 152 has no gallery walk

    random.Random(1).shuffle(order := list(range(1, 227)))
    assert list(map(int, load_protocol("fvg:shuffled").train)) == sorted(order[:136])


def test_usf_draws_other_halves_for_each_repeat(tmp_path):
    subjects, conditions = [f"0{number}" for number in range(3500, 3508)], ["gallery", "probe-a", "probe-b"]
    unenrolled = [(subject, "gallery", "") for subject in subjects[:3]]
    write_tree(tmp_path, "{}/{}".format, subjects, conditions, [""], unenrolled)
    rows = [
        f"{s}/{c},{s},{c},{'right' if c == 'gallery' else 'left'}" for s, c in product(subjects, conditions)
    ]
    (tmp_path / "usf.csv").write_text("\n".join(["path,subject,condition,view", *rows]))
    store, halves = prepared(tmp_path / "usf.csv"), set()
    for protocol in ["usf", "usf:2", "usf:3", "usf:4", "usf:5"]:
        tested = set(subjects) - set(trained(protocol, store)[0])
        check(protocol, store, {"A": len(tested - set(subjects[:3])) / 4})
        halves.add(frozenset(tested))
    assert len(halves) == 5 and {len(half) for half in halves} == {4}


def write_faces(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(
            str(root / name),
            np.random.default_rng(list(name.encode())).integers(256, size=(8, 8), dtype="u1"),
        )
    return prepared(root)


def held_out(protocol, store):
    return [store.walks[index] for index in load_protocol(protocol).split(store.walks)[1]]


def test_multi_pie(tmp_path):
    cameras, subjects = ["041", "051", "090", "110", "130", "200"], [f"{n:03d}" for n in range(1, 52)]
    names = [f"{s}_01_01_{c}_{light}.png" for s, c, light in product(subjects, cameras, ["07", "10"])]
    store = write_faces(tmp_path / "tree", set(names) - {"001_01_01_090_10.png"})
    assert trained("multi-pie", store) == [subjects[:50], ["01-01-07"], cameras[:3] + cameras[4:]]
    assert len(held_out("multi-pie", store)) == 50 * 5 - 1
    for camera in ("090", "130", "041", "200"):
        pair, test = sorted(["051", camera]), held_out(f"multi-pie:{camera}", store)
        assert trained(f"multi-pie:{camera}", store) == [subjects[:50], ["01-01-07"], pair]
        assert {(walk.condition, walk.view) for walk in test} == set(product(["01-01-10"], pair))


def test_cmu_faces(tmp_path):
    poses, moods = ["left", "right", "straight", "up"], ["angry", "happy", "neutral", "sad"]
    names = [f"{s}/{s}_{p}_{m}_open_2.pgm" for s, p, m in product(["ab", "cd"], poses, moods)]
    store = write_faces(tmp_path / "tree", set(names) - {"cd/cd_up_neutral_open_2.pgm"})
    assert trained("cmu-faces", store) == [["ab", "cd"], ["angry-open", "happy-open", "sad-open"], poses]
    assert [walk.condition for walk in held_out("cmu-faces", store)] == ["neutral-open"] * 7
