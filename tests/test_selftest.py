import json

import pytest
from typer.testing import CliRunner

from gaitfast import machine, ops, selftest
from gaitfast.cli import app


def test_every_op_passes_on_every_device():
    checks = list(selftest.selftest())
    assert [check for check in checks if not check.passed] == []
    expected = {(op, str(device)) for op in machine.OPS for device in machine.devices()}
    assert {(check.op, check.device) for check in checks} == expected


@pytest.mark.parametrize(("factor", "exit_code"), [(1.0, 0), (1.001, 1), (float("nan"), 1)])
def test_a_wrong_op_fails_the_command(monkeypatch, factor, exit_code):
    crop, case = ops.soft_mask_crop, selftest._cases()["soft_mask_crop"]
    monkeypatch.setattr(selftest, "_cases", lambda: {"soft_mask_crop": case})
    monkeypatch.setattr(ops, "soft_mask_crop", lambda *arguments: crop(*arguments) * factor)
    result = CliRunner().invoke(app, ["selftest"])
    assert (result.exit_code, "MISMATCH" in result.output) == (exit_code, bool(exit_code))


@pytest.mark.parametrize("name", ["portable", "reference"])
def test_info_names_the_back_end_in_use(name):
    with ops.use_backend(name):
        facts = json.loads(CliRunner().invoke(app, ["info", "--json"]).stdout)
        text = CliRunner().invoke(app, ["info"]).stdout
    assert facts["devices"]["cpu"]["backends"] == dict.fromkeys(machine.OPS, name)
    assert text.count(name) >= len(machine.OPS)
