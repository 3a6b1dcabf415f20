import json

import pytest

from ringcoll.cli import main


@pytest.fixture
def draw(tmp_path):
    def run(name, topology, *flags):
        assert main(["draw", "--topology", str(topology), *map(str, flags), "-o", str(tmp_path / name)]) == 0
        return tmp_path / name

    return run


@pytest.fixture
def odd_names(tmp_path):
    """A topology file, and its names, which would be markup or mathematics if they were not kept as text."""
    names = ["<script>", "</script>", "$\\frac{$", "a&amp;b", "$story", "<!--", "</title><script>hit=1</script>"]
    text = f"version = 1\ndevices = {json.dumps([*names[:-1], chr(1)])}\nswitches = {json.dumps(names[-1:])}\n"
    for name in [*names[:-1], chr(1)]:
        text += f"[[links]]\nfrom = {json.dumps(name)}\nto = {json.dumps(names[-1])}\n"
    path = tmp_path / "<b>&$x^$.toml"
    path.write_text(text)
    return path, names
