"""Finds the source files of an image, and what the code of each depends on."""

import ast
import hashlib
from functools import cache
from pathlib import Path

_ROOT, _PACKAGE = Path(__file__).parent.parent, "ringcoll.kernels"
_DECORATORS = {"compiled", "with_gil"}


def _path(module: str) -> Path:
    path = _ROOT.joinpath(*module.split(".")[2:])
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _tree(module: str) -> ast.Module:
    return ast.parse(_path(module).read_text(), _path(module))


def _is_compiled(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and bool(_DECORATORS & set(map(ast.unparse, node.decorator_list)))


@cache
def _imports(module: str) -> frozenset[str]:
    names = [
        name
        for node in _tree(module).body
        if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith(f"{_PACKAGE}.")
        for name in (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
    ]
    return frozenset(name for name in names if _path(name).exists())


def reached_from(*modules: str) -> list[str]:
    """These modules, and all that they import."""
    found, new = set[str](), set(modules)
    while new:
        found |= new
        new = {name for module in new for name in _imports(module)} - found
    return sorted(found)


def has_compiled_code(module: str) -> bool:
    return any(map(_is_compiled, _tree(module).body))


@cache
def _interface(module: str) -> str:
    """All that another file's code can depend on. Comments, docstrings and compiled bodies are left out."""
    tree = ast.parse(_path(module).read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            is_documented = ast.get_docstring(node) is not None
            node.body = [] if _is_compiled(node) else node.body[is_documented:]
    return ast.dump(tree)


def digest(module: str, builder: str) -> str:
    """It changes with the module's text, and with the interface of all that it or its builder imports."""
    interfaces = "".join(map(_interface, reached_from(module, builder)))
    return hashlib.sha256(_path(module).read_bytes() + interfaces.encode()).hexdigest()
