import subprocess
import sys

import numpy as np
import pytest
import torch

import gaitfast
from gaitfast.evaluation import load_recogniser
from gaitfast.training import steps
from tests.toy import METHODS, toy_run, toy_store


def test_the_names_can_be_found_before_torch_is_loaded():
    check = "import sys, gaitfast; print(*dir(gaitfast)); sys.exit('torch' in sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert {"prepare", "train", "evaluate", "enroll", "identify", "load", "ops", "__version__"} <= set(names)
    assert all(getattr(gaitfast, name).__name__.endswith(name) for name in gaitfast.__all__)
    assert not hasattr(gaitfast, "nothing")


def test_the_command_prints_the_version():
    printed = subprocess.check_output([sys.executable, "-m", "gaitfast", "--version"], text=True)
    assert printed == f"gaitfast {gaitfast.__version__}\n"


def test_each_methods_step_is_a_plain_function():
    assert dir(steps) == ["Clips", "Examples", "gaitnet_step", "make_optimizer", "mvgsr_step"]
    assert steps.mvgsr_step.__name__ == "mvgsr_step" and not hasattr(steps, "other_step")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return toy_store(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module", params=METHODS)
def run(request, store, tmp_path_factory):
    return toy_run(request.param, store, tmp_path_factory.mktemp("run"))


def test_a_loaded_run_gives_the_embeddings_that_evaluation_compares(run, store):
    indices = [index for index, walk in enumerate(store.walks) if walk.view == "090"][:9]
    recogniser, model = load_recogniser(run, "cpu"), gaitfast.load(run)
    expected, walks = recogniser.features(store, indices), [store.frames(index) for index in indices]
    close = {"rtol": 1e-3, "atol": 1e-4}
    torch.testing.assert_close(model(walks, view="090"), expected, **close)
    torch.testing.assert_close(model(torch.tensor(walks[0]) / 255, view="090"), expected[0], **close)
    torch.testing.assert_close(model(np.stack([walks[0], walks[8]]), view="090"), expected[[0, 8]], **close)
    torch.testing.assert_close(
        model.similarity(expected, expected), recogniser.similarity(expected, expected)
    )


@pytest.mark.parametrize(
    ("walks", "cause"),
    [
        (torch.zeros(5, 64, 64), "shape"),
        (torch.zeros(5, 3, 64, 64), "shape"),
        (torch.zeros(0, 1, 64, 64), "shape"),
        ([torch.zeros(2, 5, 1, 64, 64)], "shape"),
        ([], "at least one"),
        (torch.full((5, 1, 64, 64), 255.0), "Divide"),
        (torch.full((5, 1, 64, 64), torch.nan), "Divide"),
    ],
)
def test_a_loaded_run_refuses_what_is_not_a_walk(run, walks, cause):
    with pytest.raises(gaitfast.GaitfastError, match=cause):
        gaitfast.load(run)(walks)


def test_gradients_reach_the_frames_or_are_refused(run, store):
    walk = (torch.tensor(store.frames(0)) / 255).requires_grad_()
    if run.record.method == "mvgsr":
        with pytest.raises(gaitfast.GaitfastError, match="no gradient"):
            gaitfast.load(run)(walk)
    else:
        assert torch.autograd.grad(gaitfast.load(run)(walk)[0], walk)[0].any()


def test_loading_a_run_does_not_import_torchs_compiler(run):
    check = "import sys, gaitfast; gaitfast.load(sys.argv[1]); sys.exit('torch._dynamo' in sys.modules)"
    subprocess.run([sys.executable, "-c", check, run.path], check=True)
