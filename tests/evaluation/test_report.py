import base64
import csv
import json
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from gaitfast.cli import main
from gaitfast.cli.evaluate import print_evaluation
from gaitfast.data import Store
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import evaluate, load_protocol, write_csv, write_report
from gaitfast.evaluation.published import comparisons
from tests.toy import PROTOCOL, draw, toy_run, toy_store, toy_walks, write_store
from tests.training.processes import on_ranks

HOSTILE = '=<script>$\\x$"{{ 7 * 7 }}[red]\x1b[2J步'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"), toy_walks(range(1, 15), "1234"))


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return toy_run("mvgsr", store, tmp_path_factory.mktemp("run"), protocol="casia-a")


@pytest.fixture(scope="module")
def result(run, store):
    return evaluate(run.path, store.path, protocol="casia-a")


def command(*arguments):
    before, sys.argv = sys.argv, ["gaitfast", "evaluate", *map(str, arguments), "--protocol", "casia-a"]
    try:
        main()
    except SystemExit as stop:
        return stop.code
    finally:
        sys.argv = before


def test_the_command_writes_a_whole_report_into_the_run(run, store, result, tmp_path, capsys):
    assert command(run.path, store.path, "--json", "--csv", tmp_path / "figures.csv") == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == result.as_json() and f"report is in {run.path / 'report-casia-a.html'}" in err

    page = Page(run.path / "report-casia-a.html")
    assert all(link.startswith("data:") for link in page.links)
    for part in ("CMC", "ROC", "by probe view", "Worst errors", "Generated images", "mAP", "14 of the 20"):
        assert part in page.text
    assert f"{result.rank1['cross-view']:.1f}%" in page.text
    assert sum(link.startswith("data:image/svg") for link in page.links) == 2 + len(run.history()) - 1

    assert base64.b64decode(page.links[0].partition(",")[2]) == (tmp_path / "figures.csv").read_bytes()
    first = next(csv.DictReader((tmp_path / "figures.csv").read_text("utf-8-sig").splitlines()))
    assert (first["probe_set"], first["metric"], first["chance"]) == ("cross-view", "rank-1", "25.0")
    assert float(first["value"]) == pytest.approx(result.rank1["cross-view"], abs=1e-4)


def test_the_report_can_be_skipped(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("gei", store.path, "--no-report") == 0 and not list(tmp_path.iterdir())


def test_a_run_that_cannot_be_written_sends_the_report_elsewhere(run, result, tmp_path, monkeypatch):
    real_open = Path.open

    def read_only(path, mode="r", *rest, **options):
        if "w" in mode and run.path in path.parents:
            raise PermissionError(13, "Permission denied")
        return real_open(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", read_only)
    monkeypatch.chdir(tmp_path)
    assert write_report(result).resolve() == tmp_path / f"{run.path.name}-report-casia-a.html"


@pytest.mark.parametrize(("option", "write"), [("--report", write_report), ("--csv", write_csv)])
def test_only_earlier_results_are_replaced(store, tmp_path, option, write, capsys):
    result = evaluate("gei", store.path, protocol="casia-a")
    for _ in range(2):
        write(result, tmp_path / "new/result")
    (tmp_path / "mine").write_text("my notes")
    with pytest.raises(GaitfastError, match="isn't an earlier result"):
        write(result, tmp_path / "mine")
    assert command("gei", store.path, option, tmp_path / "mine") == 1 and not capsys.readouterr().out
    assert (tmp_path / "mine").read_text() == "my notes"


def test_names_stay_text(tmp_path, capsys):
    walks = [draw(walk, 1) for walk in toy_walks(range(1, 4))]
    walks[-1] = replace(walks[-1], gei=walks[-5].gei)
    named = (
        replace(w, walk=replace(w.walk, subject=HOSTILE + w.walk.subject, view=HOSTILE + w.walk.view))
        for w in walks
    )
    write_store(tmp_path / "data", named, {"toy": 1})
    protocol = replace(
        PROTOCOL, name=f"../{HOSTILE}", train=1, probes={HOSTILE: PROTOCOL.probes["same-view"]}
    )
    result = evaluate("gei", Store(tmp_path / "data").path, protocol=protocol)

    page = Page(write_report(result, tmp_path / "report.html"))
    assert "script" not in page.tags and f"{HOSTILE}003 came at rank 2" in page.text
    write_csv(result, tmp_path / "figures.csv")
    cells = {
        cell
        for row in csv.reader((tmp_path / "figures.csv").read_text("utf-8-sig").splitlines())
        for cell in row
    }
    assert f"'{HOSTILE}" in cells and not any(re.match(r"[-=+@]", cell) for cell in cells)
    print_evaluation(result)
    out = capsys.readouterr().out
    assert "[red]\\x1b[2J" in out and "\x1b" not in out


def test_published_figures_stand_beside_ours_only_under_the_papers_protocol(tmp_path):
    data = toy_store(
        tmp_path / "data", toy_walks(range(70, 80), ["nm-01", "nm-05"], ["000", "054", "090"])
    ).path
    result = evaluate("gei", data, protocol="casia-b")
    wide, narrow = comparisons(result)
    cells = result.probe_sets["nm"].cells
    assert wide.rows[-2] == ["GaitNet", "91.2", "95.6", "92.6", "96.0", "93.9"]
    assert wide.rows[-1][1:5] == [*(f"{sum(row.values()) / 2:.1f}" for row in cells.values()), "–"]
    assert narrow.rows[-1][1:3] == [f"{cells['054']['090']:.1f}", f"{cells['090']['054']:.1f}"]
    assert "93.9" in Page(write_report(result, tmp_path / "report.html")).text
    assert not list(comparisons(evaluate("gei", data, protocol=replace(load_protocol("casia-b"), train=6))))


def printed(folder, *arguments):
    with (folder / "printed").open("a") as sys.stdout:
        code = command(*arguments, "--json", "--report", folder / "report.html")
    sys.stdout = sys.__stdout__
    return code


@pytest.mark.parametrize(("method", "ranks"), [("mvgsr", 2), ("gei-lda", 3)])
def test_ranks_print_the_result_of_one_process_once(method, ranks, run, store, tmp_path):
    source = run.path if method == "mvgsr" else method
    assert on_ranks(ranks, printed, tmp_path, source, store.path) == [0] * ranks
    assert (
        json.loads((tmp_path / "printed").read_text())
        == evaluate(source, store.path, protocol="casia-a").as_json()
    )
    assert (tmp_path / "report.html").exists()
