import json
import subprocess
import sys

import pytest

from gaitfast import demo, evaluate
from gaitfast.cli import main
from tests.toy import METHODS, SETTINGS, toy_store, toy_walks


@pytest.fixture
def gaitfast(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["gaitfast", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize("method", METHODS)
def test_train_resume_and_evaluate(method, gaitfast, tmp_path):
    data = toy_store(tmp_path / "data", toy_walks(range(1, 13), "1234")).path
    run = tmp_path / "[red]my run :smile:"
    settings = [f"--set={name}={value}" for name, value in SETTINGS[method].items() if name != "steps"]
    train = [
        "train",
        method,
        data,
        run,
        "--protocol",
        "casia-a",
        "--steps",
        4,
        "--checkpoint-every",
        2,
        *settings,
    ]

    code, out, err = gaitfast(*train)
    assert (code, out) == (0, f"The model is in {run / 'model.safetensors'}\n") and "Saved step 2 of 4" in err
    code, _, err = gaitfast(*train)
    assert code == 0 and "Resuming from step 4" in err
    code, _, err = gaitfast(*train, "--seed", 1)
    assert code == 1 and "seed is 0, not 1" in err

    code, out, _ = gaitfast("evaluate", run, data, "--protocol", "casia-a", "--json")
    result = json.loads(out)
    assert code == 0 and list(result["rank1"]) == ["cross-view", "same-view"]
    assert result["probe_sets"]["cross-view"]["chance"] == 50 and result["partial"]
    _, out, _ = gaitfast("evaluate", run, data, "--protocol", "casia-a")
    assert f"{result['rank1']['cross-view']:.1f}%" in out and "50.0%" in out and "12 of the 20" in out


def test_embeddings_are_written_evaluated_submitted_and_compared(gaitfast, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_store(
        tmp_path / "data", toy_walks(range(1, 5), ["01", "02"], ["000"]) + toy_walks([9], ["03"], ["000"])
    )
    assert gaitfast("embed", "gei", "data", "a.npz")[:2] == (
        0,
        "Wrote 9 embeddings of the shape [4096] to a.npz\n",
    )
    options = ["--protocol", "grew", "--metric", "euclidean", "--no-report"]
    code, out, _ = gaitfast("evaluate", "a.npz", *options, "--json")
    assert code == 0 and list(json.loads(out)["rank1"]) == ["local"]
    assert (tmp_path / "a-submission.csv").read_text().splitlines()[1].startswith("000,")
    code, out, _ = gaitfast("compare", "gei", "a.npz", "data", *options)
    assert code == 0 and "+0.0" in out and "Differences are from gei" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("evaluate nowhere data --protocol casia-a", "nowhere is not a run"),
        ("evaluate nowhere.npz --protocol casia-a", "Can't read nowhere.npz"),
        ("evaluate gei --protocol casia-a", "Name the store"),
        ("evaluate gei data --protocol casia-a --view 00", "not STORE=MODEL"),
        ("embed gei data out.npy", "must end in .npz"),
        ("compare gei data --protocol casia-a", "at least two models"),
        ("train mvgsr nowhere run --protocol casia-a", "nowhere is not a prepared store"),
        ("train mvgsr data run --protocol casia-a --device cuda:99", "no device 'cuda:99'"),
        ("train mvgsr data run --protocol casia-a --set sigma=low", "sigma: must be a valid number"),
        ("train mvgsr data run --protocol casia-a --set seed=3 --seed 4", "--seed"),
        ("train mvgsr data run --protocol casia-a --checkpoint-every 0", "at least 1"),
        ("train mvgsr data data/store.json/run --protocol casia-a", "Not a directory"),
    ],
)
def test_a_mistake_gets_its_cause_and_no_traceback(arguments, cause, gaitfast, tmp_path, monkeypatch):
    toy_store(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    code, out, err = gaitfast(*arguments.split())
    assert code != 0 and not out and cause in err


def test_the_demo_reports_both_methods(gaitfast, monkeypatch):
    monkeypatch.setattr(demo, "SETTINGS", SETTINGS)
    monkeypatch.setattr(demo, "SUBJECTS", 34)
    monkeypatch.setattr(demo, "VIEWS", ("054", "090"))
    monkeypatch.setattr(demo, "FRAMES", 8)
    results = []
    monkeypatch.setattr(demo, "evaluate", lambda *a, **k: results.append(evaluate(*a, **k)) or results[-1])
    code, out, _ = gaitfast("demo")
    assert code == 0 and "Synthetic" in out and [result.method for result in results] == METHODS
    printed = {tuple(words[:2]): words[2:] for line in out.splitlines() if (words := line.split())}
    for result in results:
        assert result.probe_sets.keys() == {"same-view", "cross-view"}
        for name, figure in result.probe_sets.items():
            rank1, _, chance, *counts = printed[result.method, name]
            assert (rank1, chance, counts) == (f"{figure.rank1:.1f}%", "25.0%", ["24", "4", "4"])


def test_the_command_starts_without_its_heavy_imports():
    check = "import sys, gaitfast.cli; sys.exit(bool({'torch', 'numpy', 'pydantic'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)
