"""The Python frames above a message, as the interpreter, IPython, rich and pytest print them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

REACH = 1 << 15
_MOST_LINES_BETWEEN = 40
# Slurm's --label, torchrun, mpirun and Ray.
_RANK_PREFIX = re.compile(r"\s*(?:\d+: |\[[\w,]+\](?:<\w+>)?: ?|\([^()]*pid=\d+[^()]*\) )+")
_FRAME = re.compile(r"""\.py(?:\\?", line \d+|:\d+(?=,? in |\s*│?$|: in ))(?:[,:]? in ([\w<>.]+))?""")
_START_UP = re.compile(r'File "(?:<frozen runpy>|.*/bin/[\w-]+)", line \d+, in (\S+)')
_CELL = re.compile(r"Cell In ?\[\d+\], line \d|<ipython-input-[\w-]+> in <")
_BOUNDARY = re.compile(r"Traceback \(most recent call last\)|(?:^|\s)[\w.]*(?:Error|Exception): ")
_PYTHON_S_OWN = re.compile(r"^$|/(?:lib/python[\d.]+|Lib)/\w+$")
_OPEN_STRING = r"""\s*f?\\?["'][^"']*$"""
_SOURCE = re.compile(
    rf"(?:\braise [\w.]+\(|\bwarn\w*\(|\bassert .*,|\s\s\s\s(?=f?[\"'])){_OPEN_STRING}"
    r"|^\s*(?:│[ ❱]*|-+> *| )\d+(?: {2,}| │)"
)


class Frame(NamedTuple):
    path: str
    """With forward slashes, without `.py`, and with whatever stood before it. Empty for a command or a cell."""
    function: str

    def is_in(self, module: str) -> bool:
        """Whether the file is this dotted module's, or in that package."""
        folder = module.replace(".", "/")
        *environment, inside = re.split(r"-packages/|/lib/python[\d.]+/", self.path)
        if environment:  # It is often named after a library.
            return f"{inside}/".startswith(f"{folder}/")
        return bool(re.search(rf"""(?:^|[/"\s]){re.escape(folder)}/""", f"{self.path}/"))

    @property
    def is_installed(self) -> bool:
        return "-packages/" in self.path


def frames_above(text: str) -> tuple[Frame, ...]:
    """The frames of the traceback that ends at the last line of `text`, the outermost first."""
    *lines, last = text.split("\n")
    prefix = found[0].strip() if (found := _RANK_PREFIX.match(last)) else ""
    frames, distance = [], 0
    for line in reversed(lines):
        if not line.lstrip().startswith(prefix):  # Other ranks' lines may stand between this one's.
            continue
        distance += 1
        if found := _FRAME.search(line):
            frames.append(Frame(re.sub(r"\\+", "/", line[: found.start()]), found[1] or ""))
            distance = 0
        elif found := _START_UP.search(line):
            frames.append(Frame("", found[1]))
        elif _CELL.match(line):
            frames.append(Frame("", "<module>"))
        elif distance > _MOST_LINES_BETWEEN or (_BOUNDARY.search(line) and not _is_code(line)):
            break
    return tuple(reversed(frames))


def is_called_by_user(package: str, frames: Sequence[Frame]) -> bool:
    """Whether the last frame before this package's own is outside the installed libraries and Python's."""
    callers = [frame for frame in frames if not frame.is_in(package) and not _PYTHON_S_OWN.search(frame.path)]
    return bool(callers) and not callers[-1].is_installed


def quotes_source(before: str) -> bool:
    """Whether what follows this start of a line is source code that a traceback shows, and not a message."""
    return bool(_SOURCE.search(before))


def _is_code(line: str) -> bool:
    return "except " in line or quotes_source(line)
