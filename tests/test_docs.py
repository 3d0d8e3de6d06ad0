"""Each page's examples run, top to bottom in an empty folder, and its links lead somewhere."""

import json
import logging
import re
import tomllib
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from gaitfast.models import registry
from gaitfast.models.method import Method
from tests import toy
from tests.examples import ROOT, run_python, run_shell

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": run_shell, "toml": tomllib.loads, "json": json.loads}
LABELS = {*RUNNERS, "python", "text", "csv", "cpp"}

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    return [token for token in tokens(page) if token.type in ("fence", "code_block")]


def label_of(block):
    return block.info.partition(" ")[0]


def anchors(page):
    parsed = tokens(page)
    titles = (parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def toy_training(monkeypatch):
    """Checks an example's settings as they are, and then cuts them down."""
    choose = Method.choose_settings

    def shrink(method, *arguments):
        chosen, sizes = choose(method, *arguments), toy.SETTINGS.get(method.name, {"steps": 6})
        return replace(chosen, **{name: min(size, getattr(chosen, name)) for name, size in sizes.items()})

    monkeypatch.setattr(Method, "choose_settings", shrink)


def test_every_block_says_what_it_is(page):
    assert [block.map[0] + 1 for block in blocks(page) if label_of(block) not in LABELS] == []


@pytest.mark.filterwarnings("error:.*can't fuse")
def test_examples_run(page, toy_training, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))  # an example registers one
    monkeypatch.setattr(logging.getLogger("gaitfast"), "handlers", [])  # which the commands replace
    names = {"__name__": "__main__"}
    for block in blocks(page):
        if title := re.search(r'title="(.+)"', block.info):
            Path(title[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(title[1]).write_text(block.content, "utf-8")
        if label_of(block) == "python":
            run_python(block.content, names, str(page), block.map[0] + 2)
        elif label_of(block) in RUNNERS:
            RUNNERS[label_of(block)](block.content)


def test_links_resolve(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    links = (urlsplit(link) for child in inline if (link := child.attrGet("href") or child.attrGet("src")))
    broken = []
    for link in links:
        target = page.parent / link.path if link.path else page
        if not link.scheme and not (
            target.exists() and (not link.fragment or link.fragment in anchors(target))
        ):
            broken.append(link.geturl())
    assert broken == []
