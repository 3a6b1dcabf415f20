"""The elements of an MSCCL file, with their lines. No DTD is read, so no entity is fetched or expanded."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from xml.parsers import expat

from ringcoll.formats.limits import MAX_STEPS, UnreadableSchedule, check_limit, printable

_CHILDREN = {"": ("algo",), "algo": ("gpu",), "gpu": ("tb", "copy"), "tb": ("step", "op")}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")


@dataclass(frozen=True, slots=True)
class Element:
    path: str
    line: int
    tag: str
    attributes: dict[str, str]
    children: list["Element"] = field(default_factory=list)

    def error(self, problem: str) -> UnreadableSchedule:
        return UnreadableSchedule(f"{self.path}, line {self.line}: {problem}")

    def text(self, key: str) -> str:
        if key not in self.attributes:
            raise self.error(f"<{self.tag}> lacks the attribute {key}")
        return printable(self.attributes[key].strip())

    def integer(self, key: str, least: int, most: int, default: int | None = None) -> int:
        if default is not None and key not in self.attributes:
            return default
        text = self.text(key)
        if not _INTEGER.fullmatch(text) or not least <= int(text) <= most:
            raise self.error(f'{key}="{text}" must be an integer from {least} to the limit of {most:,}')
        return int(text)

    def choice(self, key: str, choices: Collection[str]) -> str:
        text = self.text(key)
        if text.lower() not in choices:
            raise self.error(f'{key}="{text}" is not supported; use one of {", ".join(choices)}')
        return text.lower()


def read_elements(path: str, text: str) -> Element:
    """The `<algo>` element. Names are put in lower case."""
    body = text.lstrip()
    skipped = text.count("\n", 0, len(text) - len(body))
    parser = expat.ParserCreate()
    stack = [Element(path, 0, "", {})]
    count = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        lowered = {key.lower(): value for key, value in attributes.items()}
        element = Element(path, parser.CurrentLineNumber + skipped, tag.lower(), lowered)
        if element.tag not in _CHILDREN.get(stack[-1].tag, ()):
            raise element.error(f"<{printable(tag)}> does not belong here; MSCCL XML nests algo > gpu > tb > step")
        if len(lowered) < len(attributes):
            raise element.error(f"<{tag}> has an attribute twice")
        count += 1
        check_limit(path, count, MAX_STEPS, "elements")
        stack[-1].children.append(element)
        stack.append(element)

    def refuse_dtd(*_: object) -> None:
        line = parser.CurrentLineNumber + skipped
        raise UnreadableSchedule(f"{path}, line {line}: a DTD is not allowed; remove the <!DOCTYPE>")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.StartDoctypeDeclHandler = refuse_dtd
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise UnreadableSchedule(f"{path}, line {error.lineno + skipped}: not XML: {cause}") from None
    return stack[0].children[0]
