"""A method from one file goes through everything that the two built-in ones do."""

from pathlib import Path

import numpy as np
import pytest
import torch

import gaitfast
from gaitfast.data import write_synthetic_store
from gaitfast.evaluation import write_report
from gaitfast.imaging.images import encode_png
from gaitfast.models import registry
from gaitfast.runs.tensors import load_tensors
from tests.models.mean_frame import MeanFrameMethod
from tests.toy import PROTOCOL, toy_store
from tests.training.test_job import interrupt_at


@pytest.fixture(autouse=True)
def registered():
    registry.register(MeanFrameMethod())
    yield
    del registry.METHODS["mean-frame"]


def test_it_trains_resumes_and_is_evaluated(tmp_path):
    store = toy_store(tmp_path / "data")
    options = {"protocol": PROTOCOL, "settings": {"steps": 30, "size": 8}, "checkpoint_every": 10}
    whole = gaitfast.train("mean-frame", store, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        gaitfast.train("mean-frame", store, tmp_path / "resumed", progress=interrupt_at(15), **options)
    resumed = gaitfast.train("mean-frame", store, tmp_path / "resumed", **options)
    torch.testing.assert_close(*(load_tensors(run.model_file) for run in (whole, resumed)), rtol=0, atol=0)

    result = gaitfast.evaluate(resumed, store, protocol=PROTOCOL)
    assert (result.method, result.rank1["same-view"]) == ("mean-frame", 100)
    assert "mean-frame" in write_report(result).read_text()
    assert gaitfast.load(resumed)(store.frames(0)).shape == (8,)


def test_it_enrols_and_identifies(tmp_path):
    write_synthetic_store(
        tmp_path / "drawn", subjects=3, views=["090"], conditions=["nm-01"], frames=40, seed=0
    )
    drawn, walks = gaitfast.Store(tmp_path / "drawn"), {}
    for index, name in enumerate(["Ann", "Bo", "Cy"]):
        walks[name] = tmp_path / "tree" / f"00{index}" / "nm-01" / "090"
        walks[name].mkdir(parents=True)
        for number, mask in enumerate(drawn.masks(index)):
            (walks[name] / f"{number}.png").write_bytes(
                encode_png(np.pad(mask, 20).repeat(2, 0).repeat(2, 1))
            )
    gaitfast.prepare(tmp_path / "tree", tmp_path / "data", workers=1)
    run = gaitfast.train(
        "mean-frame", tmp_path / "data", tmp_path / "run", protocol="all", settings={"steps": 30}
    )
    for name, walk in walks.items():
        assert gaitfast.enroll(run, tmp_path / "people.db", name, walk).added == 1
    [answer] = gaitfast.identify(run, tmp_path / "people.db", walks["Bo"], threshold=0.9)
    assert answer.name == "Bo"


def test_the_contributors_page_shows_this_method():
    here = Path(__file__).parent
    assert (here / "mean_frame.py").read_text() in (here.parents[1] / "docs" / "contributing.md").read_text(
        "utf-8"
    )
