import bz2
import gzip
import io
import lzma
import random
import struct
import tarfile
import tracemalloc
import unicodedata
import zipfile

import pytest

from gaitfast.data import archives, read_walk
from gaitfast.errors import GaitfastError
from tests.data.trees import WALK, contents, files, labels, pack

ZIP_METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def unpacked(data, charge=lambda size: None):
    return [(name, read and read(size)) for name, size, read in archives.members(io.BytesIO(data), charge)]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members:
            archive.writestr(name, data, method)
    return file.getvalue()


def header(name, size=0, kind=tarfile.REGTYPE, format=tarfile.GNU_FORMAT, **attributes):
    info = tarfile.TarInfo(name)
    info.size, info.type, info.pax_headers = size, kind, attributes
    return info.tobuf(format)


def random_members(rng, longest):
    names = (
        "/".join(rng.choices(["a", "步 态", "é=\n", "x" * 30], k=rng.randint(1, longest))) for _ in range(9)
    )
    sizes = [0, 1, 511, 512, 513, 70_000]
    return [(f"{name}{n}", rng.randbytes(rng.choice(sizes))) for n, name in enumerate(names)]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
@pytest.mark.parametrize("prefix", ["./", "données\\", "../../", "/"])
def test_an_archive_in_any_order_equals_its_folder(tmp_path, tree, prepared, name, prefix):
    members = [*files(tree, prefix), (f"__MACOSX/{WALK}/._001.png", b"x"), (".DS_Store", b"x")]
    random.Random(0).shuffle(members)
    store, skipped = prepared(pack(tmp_path / name, members))
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, store.path.name, "tree"]
    assert contents(store) == contents(prepared(tree)[0]) and not skipped


def test_one_archive_a_subject(tmp_path, tree, prepared):
    (tmp_path / "parts").mkdir()
    parts = [
        pack(tmp_path / "parts/001.tar.gz", files(tree / "001", "001/")),
        pack(tmp_path / "parts/002.zip", files(tree / "002")),
    ]
    nested = pack(tmp_path / "all.tar", [(part.name, part.read_bytes()) for part in parts])
    assert contents(prepared(tmp_path / "parts")[0]) == contents(prepared(nested)[0])
    assert contents(prepared(nested)[0]) == contents(prepared(tree)[0])


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_cut_short_is_refused(tmp_path, tree, prepared, name):
    data = pack(tmp_path / name, files(tree)).read_bytes()
    used = len(data.rstrip(b"\0"))
    for length in {0, 10, *range(512, used, 512), used - 5}:
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(GaitfastError, match=name):
            prepared(tmp_path / name)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.tar.bz2"])
def test_a_damaged_archive_is_refused_or_read_right(tmp_path, tree, prepared, name):
    clean, rng = contents(prepared(tree)[0]), random.Random(0)
    original = pack(tmp_path / name, files(tree)).read_bytes()
    for _ in range(60):
        data = bytearray(original)
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        (tmp_path / name).write_bytes(data)
        try:
            assert contents(prepared(tmp_path / name)[0]) == clean
        except GaitfastError as error:
            assert name in str(error)


def test_an_archive_is_known_without_its_suffix(tmp_path, tree, prepared):
    for name in ("a.zip", "a.tar", "a.tar.gz"):
        assert len(prepared(pack(tmp_path / name, files(tree)).rename(tmp_path / "download"))[0].walks) == 2


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_tar_gives_back_what_tarfile_wrote(format, compress):
    members = random_members(random.Random(format), 6 if format == tarfile.USTAR_FORMAT else 20)
    with tarfile.open(
        fileobj=(file := io.BytesIO()), mode="w", format=format, pax_headers={"a": "b"}
    ) as archive:
        for name, data in members:
            folder, info = tarfile.TarInfo(name), tarfile.TarInfo(name)
            folder.type, info.size, info.mtime = tarfile.DIRTYPE, len(data), 0.5
            archive.addfile(folder)
            archive.addfile(info, io.BytesIO(data))
    data = compress(file.getvalue()[:3000]) + compress(file.getvalue()[3000:])  # as parallel packers write it
    assert unpacked(data) == members
    assert [name for name, _, _ in archives.members(io.BytesIO(data), int)] == [name for name, _ in members]


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_a_zip_gives_back_what_zipfile_wrote(method):
    members = random_members(random.Random(method), 20)
    assert unpacked(zipped(members, method)) == members


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_a_member_that_understates_its_size_is_refused_unexpanded(method):
    size = 2**24 + 1
    data = zipped([("a", bytes(size))], method).replace(struct.pack("<I", size), struct.pack("<I", 1000))
    tracemalloc.start()
    try:
        with pytest.raises(zipfile.BadZipFile):
            unpacked(data)
        assert tracemalloc.get_traced_memory()[1] < size / 8
    finally:
        tracemalloc.stop()


def test_an_lzma_dictionary_is_no_larger_than_its_member_or_its_limit(monkeypatch):
    data = zipped([("a", b"walk")], zipfile.ZIP_LZMA)
    assert unpacked(data[:36] + b"\xff" * 4 + data[40:]) == [("a", b"walk")]
    monkeypatch.setattr(archives, "MAX_DICTIONARY_BYTES", 2**20)
    for data in (zipped([("a", bytes(2**22))], zipfile.ZIP_LZMA), lzma.compress(bytes(1024))):
        with pytest.raises(archives.Unsupported, match="dictionary is past the limit"):
            unpacked(data)


@pytest.mark.parametrize("kind", [b"L", b"K", b"x", b"g"])
def test_tar_headers_past_their_limit_are_refused_unread(tmp_path, prepared, kind):
    for data in (header("a", 2**32, kind), header("a", 0, kind) * 3000):
        (tmp_path / "a.tar").write_bytes(data)
        with pytest.raises(GaitfastError, match="header is past the limit"):
            prepared(tmp_path / "a.tar")


def test_sparse_members_are_passed_over_and_every_byte_is_charged():
    old = bytearray(header("old", 512, tarfile.GNUTYPE_SPARSE))
    old[482], old[148:156] = 1, b" " * 8  # a block of holes follows
    old[148:155] = b"%06o\0" % sum(old)
    holes = {"GNU.sparse.major": "1", "GNU.sparse.name": "new", "GNU.sparse.realsize": str(2**50)}
    new = header("GNUSparseFile.0/new", 512, format=tarfile.PAX_FORMAT, **holes)
    data = (
        old
        + bytes(1024)
        + new
        + b"9" * 512
        + header("folder", 0, tarfile.DIRTYPE)
        + header("a")
        + bytes(1024)
    )
    charges = []
    assert unpacked(bytes(data), charges.append) == [("old", None), ("new", None), ("a", b"")]
    assert sum(charges) == len(data) - 512


@pytest.mark.parametrize(("name", "encoding"), [("Zoë", "utf-8"), ("步态", "utf-8"), ("Zoë Ärger", "cp437")])
def test_a_zip_without_the_utf8_flag_keeps_its_names(tmp_path, tree, prepared, name, encoding):
    raw = name.encode(encoding)
    data = zipped(files(tree / "001", "#" * len(raw) + "/")).replace(b"#" * len(raw) + b"/", raw + b"/")
    (tmp_path / "a.zip").write_bytes(data)
    assert labels(prepared(tmp_path / "a.zip")[0]) == [(name, "nm-01", "090")]


@pytest.mark.parametrize(("on_disk", "in_table"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_manifest_may_spell_accents_either_way(tree, prepared, either, on_disk, in_table):
    (tree / "001").rename(tree / unicodedata.normalize(on_disk, "Zoë"))
    row = unicodedata.normalize(in_table, "Zoë/nm-01/090,Zoë,a,0")
    (tree / "manifest.csv").write_text(f"path,subject,condition,view\n{row}\n")
    assert labels(prepared(either(tree))[0]) == [("Zoë", "a", "0")]


@pytest.mark.parametrize("name", ["a.7z", "a.RAR", "a.tar.zst", "a.7z.001"])
def test_other_archives_are_to_be_unpacked_first(tmp_path, tree, prepared, name):
    (folder := tmp_path / "folder").mkdir()
    (folder / name).write_bytes(b"?")
    (tmp_path / "renamed.zip").write_bytes(b"7z\xbc\xaf\x27\x1c")
    for source in (
        folder / name,
        folder,
        pack(tmp_path / "outer.zip", files(folder)),
        tmp_path / "renamed.zip",
    ):
        for read in (prepared, read_walk):
            with pytest.raises(GaitfastError, match="unpack it first"):
                read(source)


@pytest.mark.parametrize("name", ["003.7z", "003.part1.rar", "003.tar.gz.001", "003/nm-01/090/090.pkl.gz"])
def test_walks_in_such_an_archive_are_never_just_left_out(tree, prepared, either, name):
    (tree / "003/nm-01/090").mkdir(parents=True)
    for packed in (name, "002.7z", "notes.txt.gz"):
        (tree / packed).write_bytes(b"?")
    with pytest.raises(GaitfastError, match=f"{name} .*unpack it first.*--include"):
        prepared(either(tree))
    store, skipped = prepared(either(tree), include="*.png")
    assert len(store.walks) == 2 and "2 files: an archive that wasn't searched" in skipped

    (tree / "manifest.csv").write_text(f"path,subject,condition,view\n{WALK},1,a,0\n003/nm-01/090,3,a,0\n")
    with pytest.raises(GaitfastError, match="unpack it first"):
        prepared(either(tree))

    for path in (name, "manifest.csv"):
        (tree / path).unlink()
    store, skipped = prepared(either(tree))
    assert len(store.walks) == 2 and "002.7z" in skipped and "notes.txt.gz" in skipped


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_compressed_twice_is_not_called_damaged(tmp_path, tree, prepared, name):
    path = pack(tmp_path / name, files(tree))
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(GaitfastError, match="unpack it first"):
        prepared(path)


def test_a_nested_zip_with_a_huge_list_of_members_is_refused_unread(tmp_path, prepared):
    size = 2 * archives.MAX_DIRECTORY_BYTES
    inner = b"PK\3\4" + bytes(size) + struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, size, 4, 0)
    source = pack(tmp_path / "outer.zip", [("inner.zip", inner)])
    tracemalloc.start()
    try:
        with pytest.raises(GaitfastError, match=r"inner\.zip .*list of members is past the limit"):
            prepared(source)
        assert tracemalloc.get_traced_memory()[1] < size / 4
    finally:
        tracemalloc.stop()


def test_a_list_of_members_may_be_as_large_as_the_outermost_archive(tmp_path, tree, prepared, monkeypatch):
    monkeypatch.setattr(archives, "MAX_DIRECTORY_BYTES", 0)
    source = pack(tmp_path / "outer.tar.gz", [("inner.zip", zipped(files(tree)))])
    assert len(prepared(source)[0].walks) == 2
