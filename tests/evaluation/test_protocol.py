import json

import pytest

from gaitfast.data import Walk
from gaitfast.errors import GaitfastError
from gaitfast.evaluation import load_protocol
from gaitfast.protocols.labels import select
from gaitfast.protocols.trials import Trials
from tests.toy import toy_walks

VALID = 'train = ["x", "2..3"]\ngallery = ["a"]\nprobes.p = { conditions = ["b"], gallery_views = "all" }\n'


def subjects(walks, indices):
    return sorted({walks[index].subject for index in indices})


def test_casia_a_tests_the_last_ten_across_and_within_views():
    walks, protocol = toy_walks(range(20), "1234", ["00", "45", "90"]), load_protocol("casia-a")
    train, test = protocol.split(walks)
    assert (train, test) == (list(range(120)), list(range(120, 240)))
    trials = Trials(protocol, walks, test)
    assert trials.sizes == [20, 20, 20] and {walks[index].condition for index in trials.probes} == {"3", "4"}
    assert {name: met.sum() for name, met in trials.met.items()} == {"cross-view": 120, "same-view": 60}


def test_casia_c_splits_by_number_whoever_is_missing():
    walks = toy_walks([2, 24, 25, 153], ["fn00"], ["090"])
    train, test = load_protocol("casia-c").split(walks)
    assert (subjects(walks, train), subjects(walks, test)) == (["002", "024"], ["025", "153"])


def test_a_users_protocol_saved_on_windows(tmp_path):
    (tmp_path / "mine.toml").write_text(VALID + 'test = ["3..4"]', "utf-8-sig", newline="\r\n")
    walks, protocol = [*toy_walks(range(1, 6)), Walk("x", "a", "0", 1)], load_protocol(tmp_path / "mine.toml")
    train, test = protocol.split(walks)
    assert (protocol.name, subjects(walks, train), subjects(walks, test)) == (
        "mine",
        ["002", "003", "x"],
        ["004"],
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("gallery =", "galery =", "galery: no such name"),
        ('"all"', '"any"', "probes.p.gallery_views"),
        ('["b"]', '["a"]', "with themselves"),
        ("]\n", "\n", "not TOML"),
        ('gallery = ["a"]', "", "gallery: missing"),
        ("gallery =", "shuffle = 1\ngallery =", "shuffle: needs a count"),
        ("gallery =", 'split = "lost.json"\ngallery =', "Can't read .*lost.json"),
        (
            "gallery =",
            'rotation = { conditions = ["a"], source = "0", targets = ["1"] }\ngallery =',
            "rotation",
        ),
    ],
)
def test_a_faulty_protocol_is_explained(tmp_path, old, new, cause):
    (tmp_path / "mine.toml").write_text(VALID.replace(old, new))
    with pytest.raises(GaitfastError, match=cause):
        load_protocol(tmp_path / "mine.toml")


def test_an_unknown_protocol_lists_the_known():
    with pytest.raises(GaitfastError, match="casia-a, casia-b, casia-b-62"):
        load_protocol("casia")


@pytest.mark.parametrize(
    ("entries", "selected"),
    [
        (["nm-01"], {"nm-01"}),
        (["nm-*"], {"nm-01", "nm-02"}),
        (["1..3"], {"001", "002", "3"}),
        (["1..99 by 2"], {"001", "3"}),
        (["[x]"], {"[x]"}),
        (["1"], set()),
    ],
)
def test_labels_are_named_whole_by_range_or_by_wildcard(entries, selected):
    assert select(["nm-01", "nm-02", "001", "002", "3", "[x]", "x"], entries) == selected


@pytest.mark.parametrize(
    "probes", ['["*"], gallery_views = "same"', '["a"], gallery_views = { "000" = ["0..90"] }']
)
def test_a_walk_never_meets_itself(tmp_path, probes):
    (tmp_path / "mine.toml").write_text(VALID.replace('["b"], gallery_views = "all"', probes))
    with pytest.raises(GaitfastError, match="with themselves"):
        Trials(load_protocol(tmp_path / "mine.toml"), toy_walks(), range(44))


def test_a_variant_replaces_fields(tmp_path):
    (tmp_path / "mine.toml").write_text(VALID + 'variants.side.train_views = ["090"]')
    walks, protocol = toy_walks(), load_protocol(f"{tmp_path / 'mine.toml'}:side")
    assert protocol.name == "mine:side"
    assert [walks[index] for index in protocol.split(walks)[0]] == toy_walks([2, 3], views=["090"])
    with pytest.raises(GaitfastError, match=r"no variant 'front'\. It has side"):
        load_protocol(f"{tmp_path / 'mine.toml'}:front")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_split_stands_alone_or_in_a_protocol(tmp_path, encoding):
    split = {"TRAIN_SET": ["001", "003"], "TEST_SET": ["002", "003", "004"], "comment": 1}
    (tmp_path / "split.json").write_text(json.dumps(split), encoding)
    (tmp_path / "mine.toml").write_text('split = "split.json"\n' + VALID.partition("\n")[2])
    walks = toy_walks(conditions=["a", "b", "nm-01", "bg-01"])
    for file, probe_sets in {"split.json": ["bg"], "mine.toml": ["p"]}.items():
        protocol = load_protocol(tmp_path / file)
        train, test = protocol.split(walks)
        assert (subjects(walks, train), subjects(walks, test)) == (["001", "003"], ["002", "004"])
        assert list(Trials(protocol, walks, test).met) == probe_sets


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "must be a table"),
        ('{"TRAIN_SET": ["1"]}', "TEST_SET: missing"),
        ("{", "as JSON"),
        ("[" * 10**5, "as JSON"),
    ],
    ids=range(4),
)
def test_a_faulty_split_is_explained(tmp_path, text, cause):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(GaitfastError, match=cause):
        load_protocol(tmp_path / "split.json")
