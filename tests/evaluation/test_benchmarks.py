"""Every protocol on random embeddings, against the plain evaluator."""

import json
from functools import partial
from itertools import product

import numpy as np
import pytest

from gaitfast.errors import GaitfastError
from gaitfast.evaluation import distances, evaluate, load_protocol, matching, write_submission
from gaitfast.protocols.protocol import built_in_protocols
from tests.evaluation import plain

CASIA_B = [*plain.NORMAL, *(name for names in plain.CASIA_B.values() for name in names)]
CASIA_B_VIEWS = ["036", "054", "090", "108"]
CASIA_E = ["H-scene1-nm-1", "L-scene1-nm-2", "H-scene1-bg-1", "L-scene2-nm-1", "H-scene3_s-nm-2"]
CASIA_E += ["H-scene3-bg-2", "L-scene3_s-cl-1", "H-scene2-cl-2"]
SUSTECH1K = ["00-nm", "00-nm-nt", "01-nm", "02-nm", "01-bg-nt", "02-cl-ub", "03-cr", "04-uf-oc", "05-bg"]
CCPG = ["U0_D0", "U0_D0_BG", "U0_D3", "U1_D0", "U1_D1", "U2_D2", "U3_D3"]


def numbers(first, count, digits=3):
    return [f"{number:0{digits}d}" for number in range(first, first + count)]


# A training subject, the test subjects, the conditions and the views.
DATA = {
    "casia-a": (None, numbers(11, 10), "1234", ["00", "45", "90"]),
    "casia-c": ("024", numbers(25, 12), [f"f{k}0{n}" for k, n in product("nsqb", "0123")], ["090"]),
    "casia-b": ("074", numbers(75, 7), CASIA_B, CASIA_B_VIEWS),
    "casia-b-62": ("062", numbers(63, 7), CASIA_B, CASIA_B_VIEWS),
    "casia-b-views": ("024", numbers(25, 7), CASIA_B, CASIA_B_VIEWS),
    "casia-b-appearance": ("034", numbers(35, 7), CASIA_B, CASIA_B_VIEWS),
    "casia-b-ablation": ("074", numbers(75, 7), CASIA_B, CASIA_B_VIEWS),
    "ou-mvlp": ("00001", numbers(2, 50, 5)[::2], ["00", "01"], ["000", "015", "270"]),
    "fvg": ("136", numbers(137, 7), [f"s{s}-{n}" for s, n in product("123", numbers(1, 12, 2))], ["000"]),
    "usf": (None, numbers(3500, 61), ["gallery", "probe-a", "probe-b"], ["left", "right"]),
    "casia-e": ("200", numbers(993, 14), CASIA_E, ["000", "090", "180", "270"]),
    "sustech1k": ("0000", numbers(1, 12, 4), SUSTECH1K, ["000", "000-far", "270"]),
    "ccpg": ("099", numbers(100, 9), CCPG, ["01_0", "01_1", "02_0", "10_0"]),
    "grew": ("00001train", numbers(1, 60, 5), ["01", "02"], ["4XPn5Z28"]),
    "gait3d": ("0000", numbers(1, 40, 4), ["camid0_videoid2", "camid33_videoid2"], ["seq0", "seq1"]),
}


def random_file(folder, name, seed, shape=(6, 3), more=()):
    """The test subjects' rows, and their embeddings. The file has them shuffled, with some walks missing."""
    random, (trained, subjects, conditions, views) = np.random.default_rng(seed), DATA[name]
    everyone = [trained, *subjects] if trained else subjects
    rows = [row for row in product(everyone, conditions, views) if random.random() < 0.7]
    rows += [(subject, conditions[0], "rare") for subject in set(subjects) - {row[0] for row in rows}]
    rows = [(*rows, *more)[index] for index in random.permutation(len(rows) + len(more))]
    labels, types, views = np.array(rows).T
    people = np.unique(labels, return_inverse=True)[1]
    embeddings = random.normal(size=(len(rows), *shape)) + random.normal(size=(len(rows), *shape))[people] / 2
    embeddings = (embeddings * np.arange(1, shape[-1] + 1) + 1).astype(np.float32)  # parts of other lengths
    np.savez(folder / "model.npz", embeddings=embeddings, labels=labels, types=types, views=views)
    split = {"TRAIN_SET": [trained], "TEST_SET": subjects}
    listed = list({row[0]: "-".join(row) for row in rows if row[0] != trained}.values())
    (folder / "SUSTech1K.json").write_text(json.dumps(split))
    (folder / "Gait3D.json").write_text(json.dumps(split | {"PROBE_SET": listed}))
    return [row for row in rows if row[0] != trained], embeddings[labels != trained], listed


def test_no_protocol_of_recognition_is_left_out():
    assert set(built_in_protocols()) - set(DATA) == {"all", "cmu-faces", "multi-pie", "synthetic"}


@pytest.mark.parametrize(
    ("metric", "shape"), [("euclidean", (6, 3)), ("cosine", (6, 3)), ("euclidean", (9,))]
)
@pytest.mark.parametrize("name", DATA)
def test_figures_equal_the_plain_evaluators(tmp_path, monkeypatch, name, metric, shape):
    if len(shape) == 2:
        monkeypatch.setattr(distances, "TILE", (33, 29))
        monkeypatch.setattr(matching, "PROBES_AT_ONCE", 70)
        monkeypatch.setattr(matching, "GALLERY_WALKS_AT_ONCE", 60)
    rows, embeddings, listed = random_file(tmp_path, name, len(metric) + len(shape), shape)
    oracle = partial(plain.gait3d, listed=listed) if name == "gait3d" else vars(plain)[name.replace("-", "_")]
    expected = oracle(rows, plain.distances(embeddings, metric))
    result = evaluate(tmp_path / "model.npz", protocol=name, metric=metric, device="cpu")
    assert set(result.rank1) == set(expected)
    # The older protocols rank subjects, where the newer ones rank walks. Rank-1 is the same either way.
    shared = plain.WRONG if load_protocol(name).rank_by == "walks" else ["rank-1", "mAP", "mINP"]
    for probe_set, figure in result.probe_sets.items():
        found = {metric: figure.metrics[metric].value for metric in shared}
        assert found == pytest.approx({metric: expected[probe_set][metric] for metric in shared}, abs=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_grews_submission(tmp_path, metric):
    probes = [("probe", "03", f"eT{number}EXpg") for number in range(25)]
    rows, embeddings, _ = random_file(tmp_path, "grew", 0, more=probes)
    result, table = (
        evaluate(tmp_path / "model.npz", protocol="grew", metric=metric),
        plain.distances(embeddings, metric),
    )
    write_submission(result, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().decode() == "\n".join(
        [*plain.grew_submission(rows, table), ""]
    )
    assert result.rank1["local"] == pytest.approx(plain.grew(rows, table)["local"]["rank-1"])


def test_a_split_file_is_a_protocol_and_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, split in (("sustech1k", "SUSTech1K.json"), ("gait3d", "Gait3D.json")):
        random_file(tmp_path, name, 0)
        assert evaluate("model.npz", protocol=split).rank1 == evaluate("model.npz", protocol=name).rank1
    (tmp_path / "Gait3D.json").unlink()
    with pytest.raises(GaitfastError, match=r"takes its split from Gait3D\.json"):
        evaluate("model.npz", protocol="gait3d")
    random_file(tmp_path, "sustech1k", 0)
    (tmp_path / "SUSTech1K.json").unlink()
    assert "SUSTech1K.json was not found" in " ".join(evaluate("model.npz", protocol="sustech1k").notes)
