"""Every table from end to end, with tiny models on generated stores."""

import csv
import sys
from dataclasses import replace
from itertools import product
from statistics import fmean, stdev

import numpy as np
import pytest

from gaitfast.cli import main
from gaitfast.data import AlignedWalk, Store, Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate
from gaitfast.evaluation.published import load_table
from gaitfast.papers import reproduce, table_names
from gaitfast.runs import Run
from tests.evaluation.test_built_in import BG_CL, write_tree
from tests.toy import SETTINGS, toy_store, toy_walks, write_store

TINY = {method: settings | {"steps": 2, "virtual_subjects": 0} for method, settings in SETTINGS.items()}


@pytest.fixture(scope="module")
def casia_b(tmp_path_factory):
    views = [f"{degrees:03d}" for degrees in range(0, 181, 18)]
    walks = toy_walks([1, 2, 75, 76], ["nm-01", "nm-05", *BG_CL], views)
    return toy_store(tmp_path_factory.mktemp("casia-b"), walks).path


@pytest.fixture(scope="module")
def fvg(tmp_path_factory):
    walks = toy_walks([1, 2, 4, 139, 141, 142, 143], [f"s1-{video:02d}" for video in range(1, 13)], ["000"])
    second = toy_walks(
        [151, 152, 156, 158, 162, 165, 167], [f"s2-{video:02d}" for video in range(1, 13)], ["000"]
    )
    return toy_store(tmp_path_factory.mktemp("fvg"), walks + second).path


@pytest.fixture(scope="module")
def multi_pie(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("multi-pie")
    labels = product(["001", "002"], ["01-01-01", "01-01-02"], ["041", "051", "090", "130", "200"])
    images = ((each, random.integers(256, size=(1, 3, 64, 64), dtype=np.uint8)) for each in labels)
    faces = (AlignedWalk(Walk(*each, 1), image, None, image[0].mean(0) / 255) for each, image in images)
    write_store(path, faces, {"content": "image"})
    return path


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    """They take longer than these models do, and have their own tests."""
    for plot in ("cmc_plot", "roc_plot", "training_plots"):
        monkeypatch.setattr(f"gaitfast.evaluation.report.plots.{plot}", lambda figures: {})


def run(table, data, out, **options):
    return reproduce(table, data, out, settings=TINY[load_table(table).method], device="cpu", **options)


def ours(table):
    return [[float(cell) for cell in row[1:]] for row in table.rows if row[0].startswith("gaitfast")]


@pytest.mark.parametrize("name", table_names())
def test_published_rows_fill_their_columns_and_agree_with_their_means(name):
    for block in load_table(name).blocks:
        labels = [column.label for column in block.columns]
        for row in (block.published or {}).values():
            cells = dict(zip(labels, row, strict=True))
            means = [cells.pop(label) for label in ("Average", "Mean") if label in cells]
            if means and "–" not in row:
                assert fmean(map(float, cells.values())) == pytest.approx(float(means[-1]), abs=0.1)


def test_table_2_trains_a_model_for_each_row(casia_b, tmp_path):
    result = run("gaitnet-2", casia_b, tmp_path)
    settings = [each.sources.run.record.settings for each in result.evaluations.values()]
    assert [(s.reconstruction_weight > 0, s.similarity_weight > 0, s.identity_loss) for s in settings] == [
        (False, False, "incremental"),
        (True, False, "incremental"),
        *((True, True, loss) for loss in ("incremental", "averaged", "single", "autoencoder")),
    ]
    (table,) = result.tables
    assert table.header == ["", "GaitNet", "gaitfast (default)"] and table.rows[2][1] == "85.6"
    assert [float(row[2]) for row in table.rows] == [each.rank1["cl"] for each in result.evaluations.values()]


def test_table_3(casia_b, tmp_path):
    result = run("gaitnet-3", casia_b, tmp_path)
    figure = result.evaluations["casia-b-views"].probe_sets["nm"]
    assert ours(result.tables[0]) == [[*(row["090"] for row in figure.cells.values()), *[figure.rank1] * 2]]
    assert result.tables[0].rows[-3][-2:] == ["67.8", "74.6"] and "by 11" in result.tables[0].note


def test_table_4_takes_each_probe_set_from_its_own_model(casia_b, tmp_path):
    result = run("gaitnet-4", casia_b, tmp_path)
    assert list(result.evaluations) == ["casia-b:nm", "casia-b:bg", "casia-b:cl"]
    for name, narrow in zip(("nm", "bg", "cl"), result.tables[1::2], strict=True):
        cells = result.evaluations[f"casia-b:{name}"].probe_sets[name].cells
        means = [
            fmean(v for g, v in cells[view].items() if "036" <= g <= "144") for view in ("054", "090", "126")
        ]
        assert ours(narrow)[0] == pytest.approx([*means, fmean(means)], abs=0.051)


def test_table_5(casia_b, tmp_path):
    result = run("gaitnet-5", casia_b, tmp_path)
    for name, table in zip(("bg", "cl"), result.tables, strict=True):
        for row, evaluation in zip(ours(table), result.evaluations.values(), strict=True):
            assert row[:6] == [
                v for cells in evaluation.probe_sets[name].cells.values() for v in cells.values()
            ]


def test_tables_6_and_7_share_a_run(fvg, tmp_path):
    pytest.importorskip("av")
    from tests.video import scenes

    result = run("gaitnet-6", fvg, tmp_path)
    for row, evaluation in zip(result.tables[0].rows[-2:], result.evaluations.values(), strict=True):
        metrics = evaluation.probe_sets["All"].metrics
        assert row[-2:] == [f"{metrics[f'TDR at {rate}% FAR'].value:.1f}" for rate in (1, 5)]
    assert result.tables[0].rows[-2][3] == "–" and "CB: too few" in " ".join(result.notes)

    video = scenes.film(tmp_path / "walk.mp4", [scenes.Walk.of(person=0)], seconds=2)
    ((preprocessing, inference, total),) = ours(run("gaitnet-7", fvg, tmp_path, video=video).tables[0])
    assert preprocessing > 0 and total == pytest.approx(preprocessing + inference, abs=0.011)
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_usf_gives_the_mean_and_deviation_of_five_halves(tmp_path):
    walks = toy_walks(range(1, 9), ["gallery", "probe-a"], ["000"])
    result = run("gaitnet-usf", toy_store(tmp_path / "data", walks[2:] + walks[1:2]).path, tmp_path)
    figures = [each.rank1["A"] for each in result.evaluations.values()]
    assert (
        len(figures) == 5 and result.tables[0].rows[-1][1] == f"{fmean(figures):.1f} ± {stdev(figures):.1f}"
    )


def test_mvgsrs_table_and_its_figure(casia_b, tmp_path):
    result = run("mvgsr-1", casia_b, tmp_path)
    table, *panels = map(ours, result.tables)
    assert [len(row) for (row,) in panels] == [10] * 3
    assert table[0] == pytest.approx(
        [*(fmean(row) for (row,) in panels), result.evaluations["casia-b-62"].rank1["nm"]], abs=0.01
    )


def test_rotation_trains_two_generators_for_each_pose(multi_pie, tmp_path):
    result = run("mvgsr-rotation", multi_pie, tmp_path)
    assert [each.sources.run.record.views for each in result.evaluations.values()] == [
        sorted(["051", camera]) for camera in ("090", "130", "041", "200")
    ]
    errors = [errors for each in result.evaluations.values() for errors in each.rotation.values()]
    assert [row[1:] for row in result.tables[0].rows] == [
        [f"{each[name]:.3f}" for each in errors] for name in ("error", "mean_image_error")
    ]


def test_completion_and_what_a_face_run_may_be_tested_on(multi_pie, tmp_path):
    result = run("mvgsr-completion", multi_pie, tmp_path)
    assert ours(result.tables[0]) == [
        [round(each.completion["error"], 3) for each in result.evaluations.values()]
    ]
    first = next(iter(result.evaluations.values())).sources
    assert "0.256" in (first.run.path / "report-multi-pie.html").read_text("utf-8")

    assert list(evaluate(first.run.path, multi_pie, protocol="multi-pie:090").rotation) == ["090"]
    odd = replace(first.protocol.rotation, conditions=["*1"])
    with pytest.raises(GaitfastError, match="may have seen the images"):
        evaluate(first.run.path, multi_pie, protocol=replace(first.protocol, name="odd", rotation=odd))
    with pytest.raises(GaitfastError, match="needs a run of mvgsr"):
        evaluate("gei", multi_pie, protocol="multi-pie")


def test_the_command_prepares_a_source_and_resumes(tmp_path, monkeypatch, capsys):
    subjects = ["001", "002", "025", "026"]
    source = write_tree(tmp_path / "casia b", "{}/{}/{}".format, subjects, ["nm-01", "nm-05"], ["072", "090"])
    settings = [f"--set={name}={value}" for name, value in TINY["gaitnet"].items() if name != "steps"]
    command = [
        "gaitfast",
        "reproduce",
        "gaitnet-3",
        str(source),
        str(tmp_path / "out"),
        "--steps=2",
        "--seed=3",
    ]
    monkeypatch.setattr(sys, "argv", [*command, "--recipe=paper", *settings])
    printed = []
    for _ in range(2):
        with pytest.raises(SystemExit, match="0"):
            main()
        printed.append(capsys.readouterr())
    assert printed[0].out == printed[1].out and "Resuming from step 2" in printed[1].err
    assert all(
        text in printed[0].out for text in ("gaitfast (paper)", "81.8", "4 of the 124", "the view 000")
    )

    assert len(Store(tmp_path / "out/stores/casia-b").walks) == 16
    assert Run(tmp_path / "out/runs/gaitnet-casia-b-views-paper-seed3").record.settings.seed == 3
    rows = list(csv.reader((tmp_path / "out/gaitnet-3-paper-seed3.csv").read_text("utf-8-sig").splitlines()))
    assert rows[-1][1:] == ["gaitfast (paper)", "Mean", "100.0"]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("gaitnet-8", {}, "Choose from: gaitnet-2"),
        ("gaitnet-7", {}, "--video"),
        ("gaitnet-6", {}, "fvg finds no test subjects"),
        ("mvgsr-rotation", {}, "no test images"),
        ("gaitnet-3", {"settings": {"widht": 1}}, "widht: no such name"),
    ],
)
def test_a_fault_is_found_before_any_training(casia_b, tmp_path, table, options, cause):
    with pytest.raises(GaitfastError, match=cause):
        reproduce(table, casia_b, tmp_path, **options)
    assert not list(tmp_path.iterdir())
