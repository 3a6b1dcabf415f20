import pytest

from ringcoll.text.textfiles import read_text

MARK = "\ufeff"
ENCODINGS = [("", "utf-8"), *((MARK, f"utf-{name}") for name in ("8", "16-le", "16-be", "32-le", "32-be"))]

every_encoding = pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "input").write_bytes(data)
        return read_text(tmp_path / "input", ValueError, 1000)

    return read_bytes


@every_encoding
@pytest.mark.parametrize("text", ["", "a", "ab", "a\n", "\u0100x", "n\u00e9ud:2\n\u7bc0\u9ede \U0001f680\n"], ids=ascii)
def test_every_encoding_that_an_editor_saves_opens(read, mark, encoding, text):
    assert read((mark + text).encode(encoding)) == text


@every_encoding
def test_every_kind_of_line_end_becomes_one(read, mark, encoding):
    assert read(f"{mark}a\r\nb\rc\n".encode(encoding)) == "a\nb\nc\n"


@every_encoding
def test_damage_is_named_by_its_line(read, mark, encoding):
    with pytest.raises(ValueError, match=r"input, line 3: not UTF-.* save the file as UTF-8"):
        read(f"{mark}a\nb\nc\udc00d\n".encode(encoding, "surrogatepass"))


def test_zero_bytes_are_not_text(read):
    with pytest.raises(ValueError, match="zero bytes"):
        read(b"host\0\n")
