import pytest

from ringcoll import load_schedule


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "sample").write_bytes(text.encode(encoding))
        return load_schedule(tmp_path / "sample")

    return load_text
