import io
import random
import tracemalloc

import pytest

from hf_rocm_patches.cli import log_search
from hf_rocm_patches.engine import Evidence, Patch, Releases

SYMPTOM = "KeyError: Parameter 'héad.weight' is missing"


def showing(*patterns):
    fields = {"summary": "", "library": "toy", "releases": Releases("1"), "wraps": {"toy:work": id}}
    return Patch(id="toy", evidence=Evidence.REPRODUCED, log_patterns=patterns, **fields)


def search(data, pattern=r"Parameter '[^']+' is missing$"):
    return [sighting[1:] for sighting in log_search.search_log(io.BytesIO(data), [showing(pattern)])]


@pytest.mark.parametrize(
    "data",
    [
        f"ok\n{SYMPTOM}\nok\n{SYMPTOM}\n".encode(),
        f"ok\r\n{SYMPTOM}\r\n".encode(),
        f"ok\n{SYMPTOM}".encode(),
        f"ok\n{SYMPTOM}".replace(" ", "\xa0").encode(),
        f"ok\n 10%|#  |\r 20%|## |\r{SYMPTOM}\n".encode(),
        b"\xff\xfe\x80\n\0\0" + SYMPTOM.encode() + b"\n",
        "ok\n\x1b]0;job\x07\x1b[31mKeyError\x1b[0m: Parameter \x1b[32m'héad.weight'\x1b(B is missing\x1b[K\n".encode(),
    ],
)
def test_logs_as_they_come_give_the_first_line(data):
    assert search(data) == [(2, SYMPTOM)]


def test_a_match_does_not_span_lines():
    assert search(b"Parameter 'a\nb' is missing\n") == []
    assert search(f"Parameter 'a\nb' is missing\n{SYMPTOM}\n".encode()) == [(3, SYMPTOM)]
    assert search(b"bad  \n\n", r"bad\s+") == [(1, "bad")]


def test_block_boundaries_change_nothing(monkeypatch):
    generator = random.Random(0)
    pieces = [b"\n", b"\r\n", b"\r", b"\xff", b"\x1b[31m", "é█".encode(), b"step 1", b"x" * 9000]
    for _ in range(300):
        monkeypatch.setattr(log_search, "BLOCK_SIZE", generator.choice([61, 997, 10_000]))
        before, after = (b"".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(2))
        [(number, line)] = search(before + b"[rank3]: Parameter \x1b[1m'w'\x1b[0m is missing" + after, "'w' is missing")
        assert number == before.count(b"\n") + 1
        assert "[rank3]: Parameter 'w' is missing" in line and len(line) <= 600


@pytest.mark.parametrize("unit", [b"a healthy line!\n", b"no newline here."])
def test_memory_does_not_grow_with_the_log(unit):
    class Endless:
        def __init__(self, blocks):
            self.blocks = iter(range(blocks, 0, -1))

        def read(self, size):
            return unit * (size // len(unit)) if next(self.blocks, 0) else b""

    def peak(blocks):
        tracemalloc.start()
        log_search.search_log(Endless(blocks), [showing("never")])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(40) < 1.1 * peak(4)


def test_a_pattern_that_does_not_compile_costs_a_warning(caplog):
    assert search(b"(\n", "(") == []
    assert "ignoring the log patterns of toy" in caplog.text
