"""The error for code that does not compile."""

from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent


def place(path: str, line: int) -> str:
    """A line, by its file's name in the repository."""
    file = Path(path).resolve()
    return f"{Path('kernels', file.relative_to(_ROOT)) if file.is_relative_to(_ROOT) else file}:{line}"


class BuildError(Exception):
    """Takes a file, a line and a reason."""

    def __str__(self) -> str:
        path, line, reason = self.args
        return f"{place(path, line)}: {reason}"
