"""Cutting a module's text down to the statements that may bind one name. Parsing whole files would slow every job."""

import re
from collections.abc import Iterator, Sequence

_STRING_OR_COMMENT = re.compile(
    r"#[^\n]*"
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'",
    re.DOTALL,
)
_DEFINITION = re.compile(r"[ \t]*(?:async[ \t]+)?(def|class)[ \t]+(\w+)")
_STAR_IMPORT = re.compile(r"import[ \t]*\*")
_FIRST_LINE_OF_BODY = re.compile(r":[ \t]*\n(?:[ \t]*\n)*([ \t]+)\S")


class ModuleText:
    def __init__(self, text: str) -> None:
        self.text = text
        # As long as the text, but no string or comment in it can be taken for code.
        self._code = "\n" + _STRING_OR_COMMENT.sub(_blank, text)

    def excerpt(self, path: Sequence[str]) -> str:
        """For a name, or a class and its member. It does not parse where lines are broken in unusual ways."""
        return "".join(self._kept(path, 0, len(self.text), indent=""))

    def _kept(self, path: Sequence[str], start: int, end: int, indent: str) -> Iterator[str]:
        for first, head, last in self._statements(start, end, indent):
            defined = _DEFINITION.match(self._code, head + 1)
            if not defined:
                if _mentions(self._code[first + 1 : last + 1], path[0]):
                    yield self.text[first:last]
            elif defined[2] == path[0]:
                body = _FIRST_LINE_OF_BODY.search(self._code, head + 1, last + 1)
                if defined[1] == "class" and path[1:] and body:
                    yield f"{self.text[first : body.start(1) - 1]}{body[1]}pass\n"
                    yield from self._kept(path[1:], body.start(1) - 1, last, body[1])
                else:
                    yield self.text[first:last]

    def _statements(self, start: int, end: int, indent: str) -> Iterator[tuple[int, int, int]]:
        """Where each begins, where it goes on after its decorators, and where it ends."""
        opening = re.compile(rf"\n{indent}(?!(?:else|elif|except|finally)\b)([^\s)\]}}])")
        first = head = None
        for line in opening.finditer(self._code, start, end + 1):
            if first is not None and head is not None:
                yield first, head, line.start()
                first = head = None
            first = line.start() if first is None else first
            head = None if line[1] == "@" else line.start()
        if first is not None:
            yield first, first if head is None else head, end


def _mentions(code: str, name: str) -> bool:
    """Most names are in no such statement, and then cost no pattern of their own."""
    return bool(_STAR_IMPORT.search(code) or (name in code and re.search(rf"\b{name}\b", code)))


def _blank(match: re.Match[str]) -> str:
    return (" " if match[0][0] == "#" else '"') * len(match[0])
