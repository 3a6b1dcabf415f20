import pytest
from formats.msccl_samples import SAMPLES

from ringcoll import load_schedule


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "sample").write_bytes(text.encode(encoding))
        return load_schedule(tmp_path / "sample")

    return load_text


@pytest.fixture
def sized_folder(tmp_path):
    """All-reduces on 4 ranks for three ranges of sizes, among other files."""
    folder = tmp_path / "algorithms"
    folder.mkdir()
    for name, least, most in (("small", 100, 4096), ("middle", 4096, 1 << 20), ("large", 2 << 20, 0)):
        text = SAMPLES["ring"].replace('"sample"', f'"{name}" minBytes="{least}" maxBytes="{most}"')
        (folder / f"{name}.xml").write_text(text)
    (folder / "reduce.XML").write_text(SAMPLES["reduce"])
    for other in ("README.md", "._small.xml"):
        (folder / other).write_text("not a schedule")
    return folder
