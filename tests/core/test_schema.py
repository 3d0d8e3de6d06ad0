from dataclasses import asdict

import pytest

from gaitfast.core.schema import validate
from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet.settings import GaitNetSettings
from gaitfast.protocols.protocol import Protocol, load_protocol


@pytest.mark.parametrize("settings", [GaitNetSettings(seed=2**63 - 1), GaitNetSettings.paper()])
def test_values_as_text_give_the_same_settings(settings):
    assert GaitNetSettings(**{name: str(value) for name, value in asdict(settings).items()}) == settings


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 0},
        {"steps": 1.5},
        {"steps": True},
        {"batch_size": 3},
        {"width": 257},
        {"columns": 33},
        {"mirror": "maybe"},
        {"learning_rate": "nan"},
        {"learning_rate": None},
    ],
)
def test_a_wrong_setting_is_named(change):
    with pytest.raises(GaitfastError, match=f"{next(iter(change))}: must be"):
        validate(GaitNetSettings, change, "Wrong")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": [1, 2]}, "train: must be a valid string, not 1"),
        ({"gallery": "fn00"}, "gallery: must be a valid list"),
        ({"gallery": []}, "gallery: must be at least one"),
        ({"probes": {"a": {"conditions": ["x"]}}}, "probes.a.gallery_views: missing"),
        (
            {"probes": {"a": {"conditions": 1, "gallery_views": "all"}}},
            "probes.a.conditions: must be a valid list",
        ),
    ],
)
def test_a_wrong_field_is_named_by_its_path(change, message):
    with pytest.raises(GaitfastError, match=message):
        validate(Protocol, asdict(load_protocol("casia-c")) | change, "Wrong")


@pytest.mark.parametrize(("typo", "meant"), [("lerning_rate", "learning_rate"), ("batchsize", "batch_size")])
def test_an_unknown_setting_is_answered_with_the_nearest(typo, meant):
    with pytest.raises(GaitfastError, match=f"{typo}: no such name; the nearest is {meant}"):
        validate(GaitNetSettings, {typo: 2}, "Wrong")


def test_so_is_an_unknown_field_inside_a_protocol():
    values = {"name": "x", "train": 1, "probes": {"a": {"condition": ["x"]}}}
    with pytest.raises(GaitfastError, match=r"probes\.a: condition: no such name; the nearest is conditions"):
        validate(Protocol, values, "Wrong")
