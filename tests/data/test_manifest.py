import csv
import io
import pickle
import random

import cv2
import pytest

from gaitfast.data.readers.manifest import parse_manifest
from gaitfast.errors import GaitfastError
from tests.data.trees import WALK, contents, files, labels, pack

CLEAN = f"path,subject,condition,view\n{WALK},001,nm-01,090\n002/nm-01/090,002,nm-01,090\n"


def rows(text):
    return [(*row.labels, row.path) for row in parse_manifest(text.encode(), "walks.csv")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("path,subject", '"Path", SUBJECT '),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Walks, by subject,,\n\n" + CLEAN,
        CLEAN + CLEAN,
        f'view,notes,condition,subject,path\n090,"a;b\nc",nm-01,001,{WALK}\n090,,nm-01,002,002/nm-01/090',
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_like_a_clean_one(text):
    assert rows(text) == [("001", "nm-01", "090", WALK), ("002", "nm-01", "090", "002/nm-01/090")]


def test_any_cells_come_back_from_any_dialect():
    rng = random.Random(0)
    for _ in range(200):
        table = [[str(n) + "".join(rng.choices(',;|"= é1', k=4)) + "0" for _ in range(4)] for n in range(3)]
        file = io.StringIO()
        writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=rng.choice([0, csv.QUOTE_ALL]))
        writer.writerows([["subject", "condition", "view", "path"], *table])
        assert rows(file.getvalue()) == [tuple(row) for row in table]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no column named path"),
        (CLEAN.replace("view", "angle").encode(), "no column named view: its header has.*angle"),
        (CLEAN.replace("view", "view,View").encode(), "two columns named view"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"path,subject,condition,view\n", "no rows"),
        (CLEAN.replace(",002,", ",,").encode(), "line 3: no subject"),
        (CLEAN.replace(",002,", ",001,").encode(), "lines 2 and 3: both are the walk"),
        (CLEAN.replace(",002,", ",Doe, Jo,").encode(), "line 3: more cells"),
        (CLEAN.replace(",001,", ',"001,').encode(), "line 2: .*quotes"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(data, cause):
    with pytest.raises(GaitfastError, match=cause):
        parse_manifest(data, "walks.csv")


def test_a_manifest_is_found_wherever_it_is(tmp_path, tree, prepared):
    expected = contents(prepared(tree)[0])
    (tree / "001").rename(tree / "a b")
    (tree / "lists").mkdir()
    text = CLEAN.replace(f"{WALK},", "..\\a b\\nm-01\\090\\,").replace("002/", "./../002/")
    (tree / "lists/walks.CSV").write_text(text)
    (tree / "scores.csv").write_text("subject,score\n")
    for source in (tree / "lists/walks.CSV", tree, pack(tmp_path / "all.zip", files(tree, "wrap/"))):
        assert contents(prepared(source)[0]) == expected


def test_rows_may_name_archives_pickles_and_absolute_paths(tmp_path, tree, masks, prepared):
    pack(tmp_path / "walk.zip", files(tree / WALK))
    (tmp_path / "walk.pkl").write_bytes(pickle.dumps(masks))
    paths = ["walk.zip", "walk.pkl", tree / WALK, "absent", "C:\\walks\\1", "tree"]
    lines = "".join(f"{path},{n},a,0\n" for n, path in enumerate(paths))
    (tmp_path / "walks.csv").write_text("path,subject,condition,view\n" + lines)
    store, skipped = prepared(tmp_path / "walks.csv")
    assert [walk.subject for walk in store.walks] == ["0", "1", "2"] and (store.geis == store.geis[0]).all()
    assert "doesn't exist: absent (line 5)" in skipped and "Windows drive" in skipped
    assert "more than one walk: tree (line 7)" in skipped


def test_a_manifest_whose_paths_are_all_wrong_says_so(tmp_path, prepared):
    (tmp_path / "walks.csv").write_text(CLEAN)
    with pytest.raises(GaitfastError, match=r"(?s)manifest's own folder.*2 rows: .*doesn't exist"):
        prepared(tmp_path / "walks.csv")


def test_masks_have_a_column_and_kinds_do_not_mix(tree, scene, save, prepared, either):
    save(tree / "photos", scene[0])
    (tree / "manifest.csv").write_text(f"path,subject,condition,view,masks\nphotos,Zoë,coat,side,{WALK}\n")
    store, _ = prepared(either(tree))
    assert (labels(store), store.channels) == ([("Zoë", "coat", "side")], 3)
    with (tree / "manifest.csv").open("a") as file:
        file.write(f"{WALK},Jo,coat,side,\n")
    with pytest.raises(GaitfastError, match="mixes colour frames with masks and silhouettes"):
        prepared(either(tree))
    assert len(prepared(either(tree), content="silhouette")[0].walks) == 2


@pytest.mark.parametrize(("content", "length"), [("gei", 0), ("image", 1)])
def test_single_images_are_what_the_user_says(tree, masks, prepared, either, content, length):
    cv2.imwrite(str(tree / "one.png"), masks[0])
    (tree / "manifest.csv").write_text("path,subject,condition,view\none.png,1,a,0\n")
    with pytest.raises(GaitfastError, match=r"line 2.*--content gei"):
        prepared(either(tree))
    store, _ = prepared(either(tree), content=content)
    assert (store.preprocessing["content"], store.walks[0].length) == (content, length)
