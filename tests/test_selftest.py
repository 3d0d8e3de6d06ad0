import getpass
import json
import socket
import sys

import pytest
import torch
from typer.testing import CliRunner

from gaitfast import ops, selftest
from gaitfast.cli import app
from gaitfast.models.registry import METHODS
from gaitfast.ops import kernel_trials, reference, worker
from gaitfast.ops.kernel_trials import OPS


def report():
    result = CliRunner().invoke(app, ["selftest", "--json"])
    return result.exit_code, json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.fixture
def few_checks(monkeypatch):
    """Two quick checks, in this process."""
    plan = [(op, torch.device("cpu"), "float32") for op in ("soft_mask_crop", "lstm_gait_feature")]
    monkeypatch.setattr(selftest, "_plan", lambda: plan)
    monkeypatch.setattr(worker.Worker, "call", lambda _, *question: worker.answer(*question))


def test_everything_passes_and_the_report_is_anonymous(monkeypatch, tmp_path):
    monkeypatch.setenv("GAITFAST_CACHE", str(tmp_path))
    monkeypatch.setattr(selftest, "_LAST_START", 10**6)
    status, found = report()
    assert [check for check in found["checks"] if check["failure"]] == []
    assert status == 0 and found["passed"] and found["torch"] == torch.__version__
    assert {check["name"] for check in found["checks"]} == {
        *OPS,
        *(f"{name} training step" for name in METHODS),
    }
    assert all(check["seconds"] > 0 and check["error"] < 0.1 for check in found["checks"])
    assert not any(
        text in json.dumps(found) for text in ("/", f'"{getpass.getuser()}', socket.gethostname() + '"')
    )


def test_every_public_op_is_listed():
    assert set(OPS) == set(reference.__all__) & set(ops.__all__)


@pytest.mark.parametrize(
    ("spoil", "failure"),
    [(lambda x: x * 1.001, "is off by"), (lambda x: x * torch.nan, "finite"), (lambda x: x[9], "IndexError")],
)
def test_a_faulty_op_fails_the_command_and_the_rest_are_still_checked(
    few_checks, monkeypatch, spoil, failure
):
    crop = ops.soft_mask_crop
    monkeypatch.setattr(ops, "soft_mask_crop", lambda *given, **options: spoil(crop(*given, **options)))
    status, found = report()
    assert status == 1 and not found["passed"]
    assert failure in found["checks"][0]["failure"] and not found["checks"][1]["failure"]
    result = CliRunner().invoke(app, ["selftest"])
    assert result.exit_code == 1 and failure in result.stdout


def test_a_wrong_gradient_fails_a_training_step(monkeypatch):
    def doubled(gradients, factor):
        return 2 * factor * gradients

    monkeypatch.setattr(sys.modules["gaitfast.ops.lstm"], "_scale", doubled)
    monkeypatch.setattr(kernel_trials, "seconds", lambda *_: 1.0)
    with ops.use_backend(ops.backend.INSTRUCTION_SETS[-1]):
        assert "is off by" in selftest._check_step("gaitnet", "cpu", "float32").failure


def test_checks_are_skipped_when_time_has_run_out(few_checks, monkeypatch):
    monkeypatch.setattr(selftest, "_LAST_START", -1)
    assert [(check.skipped, check.passed) for check in selftest.selftest()] == [(True, False)] * 2


@pytest.mark.parametrize("name", ["portable", "reference"])
def test_info_names_the_back_end_in_use(name):
    with ops.use_backend(name):
        facts = json.loads(CliRunner().invoke(app, ["info", "--json"]).stdout)
        text = CliRunner().invoke(app, ["info"]).stdout
    assert facts["devices"]["cpu"]["backends"] == dict.fromkeys(OPS, name)
    assert text.count(name) >= len(OPS)
