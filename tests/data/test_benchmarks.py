"""The newer benchmarks, from generated trees in their own layouts to figures.

Everyone is a bar of their own width, so the nearest GEI is right if the labels are.
"""

import json
import pickle
import subprocess
import sys
from itertools import product

import cv2
import numpy as np
import pytest

from gaitfast.evaluation import evaluate, load_protocol
from tests.data.trees import labels, pack

SEQUENCES = ["4XPn5Z28", "t16VLaQf"]
# The subjects, of whom the first trains; the conditions; the views; and the probe sets that those give.
DATA = {
    "gait3d": (["0000", "0002", "0003"], ["camid0_videoid2", "camid33_videoid2"], ["seq0", "seq1"], "all"),
    "ccpg": (["099", "100", "101"], ["U0_D0", "U0_D0_BG"], ["00_1", "02_0"], "BG BG-reid"),
    "sustech1k": (["0000", "0001", "0003"], ["00-nm", "01-bg-nt"], ["000", "270-far"], "Bag Night Overall"),
    "casia-e": (["200", "201", "1014"], ["H-scene1-nm-1", "L-scene3_s-cl-2"], ["000", "090"], "cl"),
    "casia-b": (["074", "075", "124"], ["nm-01", "bg-02"], ["000", "090"], "bg"),
    "fvg": (["136", "137", "147"], ["s1-02", "s1-10"], ["000"], "CB All"),
}


def bar(person, number):
    masks = np.zeros((5, 64, 44), np.uint8)
    masks[:, :, 17 - 3 * person : 27 + 3 * person] = 255
    masks[0, 8 + number % 40, 21:23] = 0  # no two walks are the same
    return masks


def images(folder, masks):
    return [
        (f"{folder}/{n:05d}.png", cv2.imencode(".png", mask)[1].tobytes()) for n, mask in enumerate(masks)
    ]


def pickled(subject, condition, view, masks):
    return [(f"pkl/{subject}/{condition}/{view}/{view}.pkl", pickle.dumps(masks))]


def gait3d(subject, condition, view, masks):
    poses = [(f"Gait3D/2D_Poses/{subject}/{condition}/{view}/{number}.txt", b"") for number in range(9)]
    return images(f"Gait3D/2D_Silhouettes/{subject}/{condition}/{view}", masks) + poses


def sustech1k(subject, condition, view, masks):
    kinds = dict.fromkeys(["PCDs_depths", "PCDs_sils", "RGB_raw", "Sils_raw"], bar(0, 0)) | {
        "Sils_aligned": masks
    }
    return [file for kind in kinds for file in images(f"{subject}/{condition}/{view}/{kind}", kinds[kind])]


def sustech1k_pickles(subject, condition, view, masks):
    kinds = {
        "02-{}-LiDAR-PCDs_sils": bar(0, 0),
        "06-{}-Camera-Sils_aligned": masks,
        "07-{}-Camera-Sils_raw": bar(0, 0),
    }
    return [
        (f"{subject}/{condition}/{view}/{kind.format(view)}.pkl", pickle.dumps(kinds[kind])) for kind in kinds
    ]


def casia_e(subject, condition, view, masks):
    *folders, take = condition.split("-")
    return images("/".join(["forTrain", subject, *folders, view, take]), masks)


def crops(folder, masks):
    """In colour, on black, and 1.5 times as high as the walker."""
    colours = np.uint8([[200, 60, 40], [40, 90, 220]]).repeat(32, 0)[:, None]
    return images(folder, np.pad((masks > 0)[..., None] * colours, [(0, 0), (16, 16), (2, 2), (0, 0)]))


FORMS = {
    "gait3d": [gait3d, pickled],
    "ccpg": [lambda s, c, v, masks: images(f"CCPG_G_SIL/{s}/{c}/{v}", masks), pickled],
    "sustech1k": [sustech1k, sustech1k_pickles],
    "casia-e": [casia_e, pickled, lambda s, c, v, masks: pickled(s, c.replace("-", "_"), v, masks)],
    "casia-b": [lambda s, c, v, masks: crops(f"SEG/{s}-{c}-{v}", masks)],
    "fvg": [lambda s, c, v, masks: crops(f"Data/SEG-S{c[1]}/{s}_{c[3:]}", masks)],
}


@pytest.mark.parametrize(("name", "form"), [(name, form) for name in FORMS for form in FORMS[name]])
def test_a_tree_goes_from_prepare_to_figures(tmp_path, prepared, name, form):
    subjects, conditions, views, probe_sets = DATA[name]
    walks = list(product(subjects, conditions, views))
    files = [file for n, walk in enumerate(walks) for file in form(*walk, bar(subjects.index(walk[0]), n))]
    (tmp_path / "download").mkdir()
    split = {"TRAIN_SET": subjects[:1], "TEST_SET": subjects[1:]}
    probes = {"PROBE_SET": [f"{subject}-{conditions[1]}-{views[0]}" for subject in subjects[1:]]}
    (tmp_path / "download/SUSTech1K.json").write_text(json.dumps(split))
    (tmp_path / "download/Gait3D.json").write_text(json.dumps(split | probes))

    store, skipped = prepared(pack(tmp_path / "download/data.tar", files))
    assert sorted(labels(store)) == sorted(walks) and ("12 folders: more than 5" in skipped) == (
        form is gait3d
    )
    assert store.channels == (3 if name in ("casia-b", "fvg") else 1)
    assert {store.walks[index].subject for index in load_protocol(name, store).split(store.walks)[0]} == {
        subjects[0]
    }
    result = evaluate("gei", store, protocol=name)
    assert result.rank1 == dict.fromkeys(probe_sets.split(), 100)
    assert {figure.probe_subjects for figure in result.probe_sets.values()} == {2}


@pytest.mark.parametrize("is_raw", [True, False])
def test_grew(tmp_path, prepared, is_raw):
    walks = [("00001train", "00", "5TXe8svE", "train/00001", 0)]
    walks += [
        (f"0000{s}", f"0{n + 1}", SEQUENCES[n], f"test/gallery/0000{s}", s) for s in (1, 2) for n in (0, 1)
    ]
    walks += [("probe", "03", "eT1EXpgZ", "test/probe", 2), ("probe", "03", "etaGVnWf", "test/probe", 1)]
    files = []
    for number, (*walk, folder, person) in enumerate(walks):
        masks, folder = bar(person, number), f"GREW/{folder}/{walk[2]}"
        beside = [
            (f"{folder}/00001_2d_pose.txt", b""),
            (f"{folder}/{walk[2]}_gei.png", images("", masks)[1][1]),
        ]
        files += images(folder, masks) + beside if is_raw else pickled(*walk, masks)
    store, _ = prepared(pack(tmp_path / "data.zip", files))
    assert sorted(labels(store)) == sorted(walk[:3] for walk in walks)
    assert {walk.length for walk in store.walks} == {5}
    result = evaluate("gei", store, protocol="grew")
    assert result.rank1 == {"local": 100}
    assert result.submission == {
        "eT1EXpgZ": ["00002", "00002", "00001", "00001"],
        "etaGVnWf": ["00001", "00001", "00002", "00002"],
    }


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux")
def test_a_script_needs_no_main_guard(tree, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, gaitfast\nprint(len(gaitfast.prepare(*sys.argv[1:], workers=2).walks))"
    )
    assert subprocess.check_output([sys.executable, script, tree, tmp_path / "store"], text=True) == "2\n"
