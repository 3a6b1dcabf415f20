"""Imports run one way, and the heavy libraries stay out of the lower layers."""

import ast
import sys

from launch import ROOT, run, succeeded

LAYERS = [
    ["errors", "units", "tables", "repeatable"],
    ["textfiles", "kernels"],
    ["plots"],
    ["topology"],
    ["schedule"],
    ["algorithms", "verify"],
    ["simulate", "formats", "cluster", "faults"],
    ["selection", "draw", "arguments"],
    ["runtime"],
    ["arrays", "settings"],
    ["calls"],
    ["dispatch"],
    ["communicator"],
    ["dropin", "torch", "bench"],
    ["run", "cli"],
    ["__init__", "__main__"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imports():
    """Each import, also inside functions, as its part of ringcoll and the module it names."""
    paths = {path: path.relative_to(ROOT / "ringcoll").parts[0] for path in (ROOT / "ringcoll").rglob("*.py")}
    for path, part in (paths | dict.fromkeys((ROOT / "kernels").glob("*.py"), "kernels")).items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part.removesuffix(".py"), (prefix + alias.name).split(".")) for alias in node.names)


def test_each_part_imports_only_from_layers_below_it():
    edges = {(part, module[1]) for part, module in imports() if module[0] == "ringcoll" and module[1:]}
    assert len(edges) > 50
    assert [(a, b) for a, b in edges if a != b and b != "__version__" and LEVEL[b] >= LEVEL[a]] == []


def test_mpi_starts_at_the_runtime_and_numba_stays_in_the_kernels():
    users = {name: {part for part, module in imports() if module[0] == name} for name in ("mpi4py", "numba")}
    assert users["numba"] == {"kernels"}
    assert min(LEVEL[part] for part in users["mpi4py"] - {"cluster"}) == LEVEL["runtime"]


ONE_CALL = """
import sys, numpy as np, ringcoll
comm, x, events = ringcoll.Communicator(), np.ones(4), []
comm.all_reduce(x)
sys.setprofile(lambda frame, event, argument: events.append(event))
comm.all_reduce(x)
sys.setprofile(None)
print(*events[:-1], *[name for name in ("numba", "scipy", "networkx", "rich", "torch") if name in sys.modules])
"""


def test_a_repeated_call_is_one_compiled_call_and_loads_nothing_heavy():
    assert succeeded(run(sys.executable, "-c", ONE_CALL)).split() == ["c_call", "c_return"]
