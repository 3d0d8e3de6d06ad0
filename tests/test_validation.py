from dataclasses import asdict

import pytest

from gaitfast.errors import GaitfastError
from gaitfast.evaluation.protocol import Protocol, load_protocol
from gaitfast.models.settings import GaitNetSettings
from gaitfast.validation import validate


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
        GaitNetSettings(**change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": [1, 2]}, "train: must be text in quotes"),
        ({"gallery": "fn00"}, "gallery: must be a list"),
        ({"gallery": []}, "gallery: must be at least one"),
        ({"probes": {"a": {"conditions": ["x"]}}}, "probes.a.gallery_views: missing"),
        ({"probes": {"a": {"conditions": 1, "gallery_views": "all"}}}, "probes.a.conditions: must be a list"),
    ],
)
def test_a_wrong_field_is_named_by_its_path(change, message):
    with pytest.raises(GaitfastError, match=message):
        validate(Protocol, asdict(load_protocol("casia-c")) | change, "Wrong")
