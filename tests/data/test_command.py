import os

from typer.testing import CliRunner

from gaitfast.cli import app
from gaitfast.data import Store


def test_prepare_prints_names_as_they_are_and_what_it_skipped(tmp_path, masks, save):
    for subject in ("[bold]", os.fsdecode(b"Zo\xeb")):  # markup, and a name from a Latin-1 disk
        save(tmp_path / "source" / subject / "nm-01/090", [*masks, 0 * masks[0]])
    result = CliRunner().invoke(app, ["prepare", str(tmp_path / "source"), str(tmp_path / "store")])
    assert result.exit_code == 0, result.exception
    assert "2 walks, 24 frames" in result.stdout and "[bold]" in result.stdout
    assert "2 frames: blank" in result.stdout and "skipped.txt" in result.stdout
    assert len(Store(tmp_path / "store").walks) == 2


def test_prepare_takes_levels_and_patterns_and_says_what_it_read(tmp_path, masks, save):
    for walk in ("train/al/a", "test/bo/a", "old/cy/a"):
        save(tmp_path / "source" / walk, masks)
    options = ["--levels", "subject/condition", "--include", "train", "--include", "test", "--workers", "1"]
    result = CliRunner().invoke(app, ["prepare", str(tmp_path / "source"), str(tmp_path / "store"), *options])
    assert "subjects (2): al, bo" in result.stdout and "train/al/a for the walk al/a/000" in result.stdout
