import gzip
import tracemalloc

import pytest

from steadfed_core.errors import InputError
from steadfed_runtime.documents import parse_yaml
from steadfed_runtime.text import TooLargeError, read_bytes, read_text

WESTERN = ["", "é", "a,b\n1,2\n", "t\n38°\n", "1;€5\n2;½\n3;m²\n", "town\nZürich\nCAFÉ®\n„Spaß“\n«\xa0validé\xa0»\n"]
OTHERS = ["a,b\n1,да\n", "a,b\n1,✓\n2,→\n3,😀\n", "id,town\n1,東京\n"]


def read(tmp_path, raw):
    (tmp_path / "t").write_bytes(raw)
    return read_text(tmp_path / "t")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "cp1252"])
def test_text_comes_back_as_it_was_written(tmp_path, encoding):
    for text in WESTERN + OTHERS * (encoding != "cp1252"):
        for whole in ("" if not text else f"name\n{text}", "1,2\n" * 5000 + text):
            assert read(tmp_path, whole.replace("\n", "\r\n").encode(encoding)) == whole


@pytest.mark.parametrize("word", ["Zürich", "Łódź", "μg", "да", "東京", "\ufeff"])
@pytest.mark.parametrize("strays", [1, 50])
def test_damaged_utf8_is_refused_at_its_line(tmp_path, word, strays):
    with pytest.raises(InputError, match="line 202: a character here is not UTF-8"):
        read(tmp_path, f"{word}\n".encode() + b"1,plain\n" * 200 + b"38\xb0\n" * strays)


@pytest.mark.parametrize("raw", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"a,b\n1,p\0\n2,q\n" + b"3", bytes(64)])
def test_other_bytes_are_not_text(tmp_path, raw):
    with pytest.raises(InputError, match="not a text file"):
        read(tmp_path, raw)


def test_a_gzip_file_is_measured_before_it_is_kept(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1" * 10**6) * 100)
    tracemalloc.start()
    with pytest.raises(TooLargeError, match="over 60 MB once unzipped"):
        read_bytes(tmp_path / "t.gz", 60 * 10**6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1" * 1000))
    assert read_bytes(tmp_path / "t.gz", 1000) == b"1" * 1000


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES + "*a11 : 1\n", "a list or mapping is used as a key"),
        ("? [&b [1], *b]\n: 1\n", "line 1: a list or mapping is used as a key"),
        ("path: {{folder}}\n", "line 1: a list or mapping is used as a key"),
        ("&a {<<: *a}", "too deeply nested"),
        (f"a: &a {'x' * 20_000}\nb: &b [{'*a,' * 100}]\nc: [{'*b,' * 100}]", "too large"),
    ],
    ids=["alias", "list", "template", "merges itself", "long text"],
)
def test_yaml_cannot_grow_without_end(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "t.yaml")


def test_yaml_merges_several_mappings_with_the_first_winning():
    values = parse_yaml("a: &a {x: 1}\nb: &b {x: 2, y: 2, z: 2}\nc: {<<: [*a, *b], z: 3}", "t.yaml")
    assert values["c"] == {"x": "1", "y": "2", "z": "3"}
