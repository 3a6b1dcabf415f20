"""Text files as editors save them."""

import json
import os

from ringcoll.text.units import format_size


def read_text(path: str | os.PathLike[str], error_class: type[Exception], max_bytes: int) -> str:
    """The file's text, with no byte-order mark and `\\n` for every line end. Any failure raises `error_class`."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise error_class(f"{path}: cannot read it ({cause}); check the path") from None
    if len(data) > max_bytes:
        raise error_class(f"{path}: the file passes the limit of {format_size(max_bytes)}; use a smaller one")
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise error_class(f"{path}, line {line}: not {error.encoding.upper()} text; save the file as UTF-8") from None
    if "\0" in text:
        raise error_class(f"{path}: not text, as it holds zero bytes; save the file as UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise `ValueError` now, not after a long run, if this file could not be written."""
    folder = os.path.dirname(path) or "."
    if (
        os.path.isdir(path)
        or not os.path.isdir(folder)
        or not os.access(path if os.path.exists(path) else folder, os.W_OK)
    ):
        raise ValueError(f"cannot write {path}; name a file in a folder that exists and that you may write to")
