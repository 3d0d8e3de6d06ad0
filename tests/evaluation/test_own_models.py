"""Functions and files of embeddings in place of a run, and several models side by side."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import gaitfast
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import compare, embed, evaluate, write_csv, write_report
from gaitfast.evaluation.intervals import difference, estimate
from gaitfast.evaluation.metrics import random_hit, random_last_precision
from tests.evaluation import plain
from tests.toy import PROTOCOL, toy_run, toy_store, toy_walks


def rows(walk):
    return walk.mean((0, 1, 3)).view(4, 16).T


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return toy_run("gaitnet", store, tmp_path_factory.mktemp("runs") / "ours", {"seed": 3})


@pytest.fixture(scope="module")
def arrays():
    """CASIA-B's labels, as numbers where they can be."""
    walks = toy_walks(range(73, 80), ["nm-01", "nm-05"], ["000", "090"])
    return {
        "embeddings": np.random.default_rng(0).normal(size=(len(walks), 5, 2)).astype(np.float16),
        "labels": np.array([int(walk.subject) for walk in walks]),
        "types": np.array([walk.condition for walk in walks]),
        "views": np.array([int(walk.view) for walk in walks]),
    }


def scored(folder, arrays, save=np.savez, **changes):
    save(folder / "x.npz", **{key: value for key, value in (arrays | changes).items() if value is not None})
    return evaluate(folder / "x.npz", protocol="casia-b", metric="euclidean", device="cpu")


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_a_function_and_its_file_give_the_same_figures(store, tmp_path, metric):
    seen, options = [], {"protocol": PROTOCOL, "metric": metric, "device": "cpu"}
    direct = evaluate(lambda walk: seen.append(walk) or rows(walk).numpy(), store, **options)
    assert {(walk.dtype, *walk.shape[1:], walk.max().item()) for walk in seen} == {
        (torch.float32, 1, 64, 64, 1)
    }
    assert sorted(map(len, seen)) == sorted(walk.length for walk in store.walks[28:])

    embed(rows, store, tmp_path / "rows.npz", device="cpu")
    with np.load(tmp_path / "rows.npz") as file:
        assert file["embeddings"].shape == (44, 16, 4)
        assert [file[key][5] for key in ("labels", "types", "views")] == ["002", "a", "090"]
    for data in (None, store):
        saved = evaluate(tmp_path / "rows.npz", data, **options)
        assert saved.probe_sets == direct.probe_sets
        assert "rows on toy" in write_report(saved, tmp_path / "report.html").read_text()
    with pytest.raises(GaitfastError, match="already exists"):
        embed(rows, store, tmp_path / "rows.npz")


def test_a_module_is_called_in_eval_mode_and_left_as_it_was(store):
    class Network(nn.BatchNorm2d):
        def forward(self, walk):
            return rows(super().forward(walk))[None]

    network = Network(1)
    assert evaluate(network, store, protocol=PROTOCOL).run == "Network"
    assert network.training and network.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda walk: walk.mean((1, 2, 3)), "as for the walks before"),
        (lambda walk: walk, r"not \[D\] or \[D, parts\]"),
        (lambda walk: rows(walk) / 0, "NaN.*the walk 008/a/000"),
        (lambda walk: {"embedding": walk}, "real numbers"),
    ],
)
def test_a_functions_faults_are_named(store, function, cause):
    with pytest.raises(GaitfastError, match=cause):
        evaluate(function, store, protocol=PROTOCOL)


def test_a_runs_file_gives_its_figures_and_knows_who_trained(store, run, tmp_path):
    options = {"protocol": PROTOCOL, "device": "cpu"}
    embed(run, store, tmp_path / "run.npz", device="cpu")
    assert evaluate(tmp_path / "run.npz", **options).rank1 == evaluate(run, store, **options).rank1
    assert evaluate(gaitfast.load(run), store, **options).rank1 == evaluate(run, store, **options).rank1
    assert set(embed(run, store, **options).labels) == {"008", "009", "010", "011"}
    with pytest.raises(GaitfastError, match="was trained on subjects"):
        evaluate(tmp_path / "run.npz", protocol=replace(PROTOCOL, train=2))


def test_the_bundled_models_report_stays_out_of_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = gaitfast.Run("pretrained").record.preprocessing
    store = toy_store(tmp_path / "data", toy_walks(range(1, 4), views=["090"]), preprocessing=settings)
    report = write_report(evaluate("pretrained", store, protocol=replace(PROTOCOL, train=1)))
    assert report.resolve().parent == tmp_path and "The bundled model" in report.read_text()


def test_labels_may_be_numbers_text_or_bytes(tmp_path, arrays):
    texts = {key: np.char.zfill(arrays[key].astype(str), 3) for key in ("labels", "views")}
    expected = scored(tmp_path, arrays, **texts)
    assert expected.probe_sets["nm"].probe_subjects == 5
    for changes in (
        {},
        {key: (arrays | texts)[key].astype(bytes) for key in ("labels", "types", "views")},
        {"labels": arrays["labels"][:, None].astype(float), "embeddings": arrays["embeddings"].astype(">f8")},
        {"embeddings": np.asfortranarray(arrays["embeddings"]), "config": np.array({"never": "loaded"})},
    ):
        found = scored(tmp_path, arrays, np.savez_compressed, **changes)
        assert found.probe_sets["nm"].metrics == expected.probe_sets["nm"].metrics
    as_lists = {key: list(values) for key, values in arrays.items()}
    assert evaluate(as_lists, protocol="casia-b", metric="euclidean").rank1 == expected.rank1


def test_distances_hold_far_from_the_origin_and_at_any_scale(tmp_path, arrays):
    expected = scored(tmp_path, arrays).probe_sets["nm"].metrics["mAP"]
    for moved in (arrays["embeddings"] + np.float32(4096), arrays["embeddings"] * np.float32(2.0**-80)):
        assert scored(tmp_path, arrays, embeddings=moved).probe_sets["nm"].metrics["mAP"] == expected


def test_equal_embeddings_score_what_chance_does(arrays):
    for metric in ("cosine", "euclidean"):
        result = evaluate(arrays | {"embeddings": np.zeros((28, 4))}, protocol="casia-b", metric=metric)
        assert result.rank1 == {"nm": pytest.approx(20)}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"types": None}, "has no types. It has embeddings, labels, views"),
        ({"embeddings": np.zeros(28)}, r"shape \[28\]"),
        ({"embeddings": np.zeros((28, 0))}, "shape"),
        ({"embeddings": np.zeros((27, 4))}, r"27 embeddings, but labels of the shape \[28\]"),
        (
            {"embeddings": np.where(np.eye(28, k=25), np.nan, 1)},
            "NaN.* in 3 embeddings.*row 0, of 73/nm-01/0",
        ),
        ({"embeddings": np.zeros((28, 4), complex)}, "real numbers"),
        ({"labels": np.arange(28).astype(object)}, "labels as pickled"),
        ({"views": np.arange(28) / 8}, "neither text nor whole numbers"),
        ({"types": np.full(28, "walk")}, "finds no test subjects"),
    ],
)
def test_a_files_faults_are_named(tmp_path, arrays, changes, cause):
    with pytest.raises(GaitfastError, match=cause):
        scored(tmp_path, arrays, **changes)


def test_a_damaged_file_is_refused_or_gives_the_same_figures(tmp_path, arrays):
    expected, path = scored(tmp_path, arrays).rank1, tmp_path / "x.npz"
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for place in random.integers(len(whole), size=60).tolist():
        path.write_bytes(whole[:place] + random.bytes(1) + whole[place + 1 :] * (place % 4 > 0))
        try:
            assert evaluate(path, protocol="casia-b", metric="euclidean", device="cpu").rank1 == expected
        except GaitfastError as error:
            assert "x.npz" in str(error)


def test_models_are_compared_with_the_first(store, run, tmp_path):
    embed(rows, store, tmp_path / "=mine.npz")
    result = compare([run, "gei", tmp_path / "=mine.npz", run], store, protocol=PROTOCOL, device="cpu")
    assert list(result.evaluations)[1:3] == ["gei", "=mine"] and len(result.evaluations) == 4
    alone = evaluate("gei", store, protocol=PROTOCOL, device="cpu").rank1["cross-view"]
    other, _, itself = (each["cross-view"]["rank-1"] for each in result.differences.values())
    assert other.low < other.value == pytest.approx(alone - result.first.rank1["cross-view"])
    assert itself.value == 0 and json.dumps(result.as_json())

    write_csv(result, tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        named = {(row["method"], row["seed"], row["run"][:5]) for row in csv.DictReader(file)}
    assert {("gei", "", "gei"), ("'=mine", "", "'=min")} < named and ("gaitnet", "3") in {
        n[:2] for n in named
    }
    assert "4 models on toy" in write_report(result, tmp_path / "all.html").read_text()


def test_files_of_other_walks_cannot_be_paired(arrays):
    fewer = {key: values[:-1] for key, values in arrays.items()}
    with pytest.raises(GaitfastError, match="can't be paired"):
        compare({"all": arrays, "fewer": fewer}, protocol="casia-b")


@pytest.mark.parametrize(("subjects", "gain"), [(10, 0.1), (20, 0), (20, 0.05)])
def test_paired_intervals_hold_the_truth_and_are_narrower_than_separate_ones(subjects, gain):
    random, held, shares = np.random.default_rng(0), [], []
    for _ in range(200):
        luck, skill = random.random((subjects, 30)), random.uniform(0.2, 0.8, (subjects, 1))
        redrawn = np.where(random.random(luck.shape) < 0.2, random.random(luck.shape), luck)
        ours, theirs = (
            estimate(
                lambda sums: sums[0] / sums[1], np.c_[hits.sum(1), [30] * subjects], subjects, luck.size, 0
            )
            for hits in (redrawn < skill + gain, luck < skill)
        )
        gap = difference(ours, theirs)
        held.append(gap.low <= 100 * gain <= gap.high)
        shares.append((gap.high - gap.low) / (ours.high - ours.low))
    assert np.mean(held) > 0.92 and np.mean(shares) < 0.6


def test_chance_levels_are_means_over_random_orders():
    labels, random = [("a",)] * 4 + [("b",)] * 9, np.random.default_rng(0)
    draws = [plain.one_probe(labels, random.random((1, 13)), 0, range(1, 13)) for _ in range(4000)]
    own, walks, means = np.array([3]), np.array([12]), plain.mean_of(draws)
    assert random_last_precision(own, walks) == pytest.approx([means["mINP"]], abs=0.01)
    assert random_hit(own, walks, 5) == pytest.approx([means["rank-5"]], abs=0.02)
