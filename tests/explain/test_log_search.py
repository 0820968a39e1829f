import io
import json
import random
import re
import tracemalloc

import pytest

from hf_rocm_patches.explain.logs import text
from hf_rocm_patches.explain.logs.needs import ANY_QUOTES, Block
from hf_rocm_patches.explain.logs.patterns import Pattern, pattern_of
from hf_rocm_patches.explain.logs.search import search_log
from hf_rocm_patches.problems.common.messages import wordings

SYMPTOM = "KeyError: Parameter 'héad.weight' is missing"
MISSING = Pattern(r"Parameter '[^']+' is missing$", lowered=False)
FRAMES = [
    '  File "/home/me/peft/train.py", line 9, in <module>',
    "    main()",
    '  File "/envs/peft/lib/python3.12/site-packages/accelerate/utils/other.py", line 2, in wrap',
    "    return call()",
]
TRACEBACK = ["Traceback (most recent call last):", *FRAMES, SYMPTOM]


def sightings(data, pattern=MISSING):
    data = data.encode() if isinstance(data, str) else data
    return search_log("job.log", io.BytesIO(data), [pattern]).sightings.get(pattern, [])


def search(data, pattern=MISSING):
    return [sighting[:2] for sighting in sightings(data, pattern)]


@pytest.mark.parametrize(
    "data",
    [
        f"ok\n{SYMPTOM}\nok\n{SYMPTOM}\n".encode(),
        f"ok\r\n{SYMPTOM}\r\n".encode(),
        f"ok\n{SYMPTOM}".encode(),
        f"ok\n{SYMPTOM}".encode("utf-8-sig"),
        f"\ufeffĊok\r\n{SYMPTOM}\r\n".encode("utf-16-le"),
        f"\ufeffok\r\n{SYMPTOM}\r\n".encode("utf-16-be"),
        f"ok\n{SYMPTOM}".replace(" ", "\xa0").encode(),
        f"ok\n 10%|#  |\r 20%|## |\r{SYMPTOM}\n".encode(),
        b"\xfe\x80\xff\n\0\0" + SYMPTOM.encode() + b"\n",
        "ok\n\x1b]0;job\x07\x1b[31mKeyError\x1b[0m: Parameter \x1b[32m'héad.weight'\x1b(B is missing\x1b[K\n".encode(),
    ],
)
def test_logs_as_they_come_give_the_first_line(data):
    assert search(data) == [(2, SYMPTOM)]


def test_a_patch_s_pattern_does_not_span_lines():
    assert search(b"Parameter 'a\nb' is missing\n") == []
    assert search(f"Parameter 'a\nb' is missing\n{SYMPTOM}\n") == [(3, SYMPTOM)]
    assert search(b"bad  \n\n", Pattern(r"bad\s+", lowered=False)) == [(1, "bad")]


@pytest.mark.parametrize(
    ("line", "is_found"),
    [
        ("Error: no module named 'a.b' in C:\\env", True),
        ("ERROR: NO MODULE NAMED 'A.B' IN C:\\ENV", True),
        ("error: no module\n    named a.b in C:\\env", True),
        (json.dumps({"log": 'no module named "a.b" in C:\\env'}), True),
        ("İİ no module named 'a.b' in C:\\env", True),
        ("no module named 'a\nb' in C:\\env", False),
        ("no module named 'a.b' in C:\\environment", False),
    ],
)
def test_a_wording_is_found_however_it_was_saved(line, is_found):
    found = search(line, pattern_of("No module named 'a…b' in C:\\env"))
    assert found == [(1, line.partition("\n")[0])] * is_found


def test_a_template_stands_for_each_of_its_choices():
    assert wordings("{a|b} c{|d}") == ["a c", "a cd", "b c", "b cd"]


def test_the_word_filter_never_hides_a_match():
    generator = random.Random(0)
    atoms = ["a", "b", "B", "ab", " ", ":", ".", r"\.", r"\s", r"\d", r"\w", r"\b", r"\x61", "[ab]", "[^a]", "[]a]"]
    atoms += [
        "(a|b)",
        "(?:a(b))",
        "(?!a)",
        r"\(",
        "|",
        "(ab|)",
        "(?<=a)",
        "(?P<n>a|:)",
        "(a|b:?)",
        "(a+|1)",
        r"\+",
        "1",
        "'",
        "\u2003",
    ]
    atoms += [ANY_QUOTES, "ab:", "bab"]
    matched = 0
    for _ in range(8000):
        pieces = (
            generator.choice(atoms) + generator.choice(["", "", "", "?", "*", "+", "{0,2}", "*?", "+?", "{0,2}?"])
            for _ in range(4)
        )
        pattern = Pattern(generator.choice(["", "", "(?i)", "(?x)"]) + "".join(pieces), lowered=False)
        line = "".join(generator.choices("aaabbbB :.1(+'\u2003", k=30))
        try:
            match = pattern.regex.search(line)
        except re.error:
            continue
        matched += bool(match and all(map(any, pattern.needs)))
        assert not match or Block(line).may_match(pattern.needs), (pattern, line)
    assert matched > 100


def test_the_word_filter_spares_a_block_that_has_the_words_in_another_order():
    assert not Block("hip: 8 GPUs are available, no error").may_match(pattern_of("No HIP GPUs are available").needs)


@pytest.mark.parametrize("source", [r"hip(?:solver|fft)_status", r"code\s+3221225477", r"peft(?<!-peft)==(\d)"])
def test_the_word_filter_spares_a_block_without_a_choice_a_number_or_a_mark(source):
    assert not Block("a hip status, code 1 from peft 2").may_match(Pattern(source).needs)


def test_block_boundaries_change_nothing(monkeypatch):
    generator = random.Random(0)
    pieces = [b"\n", b"\r\n", b"\r", b"\xff", b"\x1b[31m", "é█".encode(), b"step 1", b"x" * 9000]
    pattern = Pattern("'w' is missing", lowered=False)
    for _ in range(100):
        monkeypatch.setattr(text, "BLOCK_SIZE", generator.choice([397, 997, 10_000]))
        before, after = (b"".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(2))
        [(number, line)] = search(before + b"[rank3]: Parameter \x1b[1m'w'\x1b[0m is missing" + after, pattern)
        assert number == before.count(b"\n") + 1
        assert "[rank3]: Parameter 'w' is missing" in line and len(line) <= 600


@pytest.mark.parametrize("unit", [b"a healthy line!\n", b"no newline here.", b"gfx1100 a bad 1\n"])
def test_memory_does_not_grow_with_the_log(unit, monkeypatch):
    class Endless:
        def __init__(self, blocks):
            self.blocks = iter(range(blocks, 0, -1))

        def read(self, size):
            return unit * (size // len(unit)) if next(self.blocks, 0) else b""

    def peak(blocks):
        tracemalloc.start()
        search_log("", Endless(blocks), [Pattern("a bad")], [Pattern(r"gfx(\d+)")])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    monkeypatch.setattr(text, "BLOCK_SIZE", 1 << 14)
    assert peak(40) < 1.1 * peak(8)


@pytest.mark.parametrize(
    "lines",
    [
        TRACEBACK,
        [line.replace("/", "\\") for line in TRACEBACK],
        *([prefix + line for line in TRACEBACK] for prefix in ("[rank3]: ", " 3: [rank3]: ", "(Worker pid=7, ip=a) ")),
        [
            mixed
            for line in TRACEBACK
            for mixed in ('[rank1]:   File "/site-packages/peft/a.py", line 1, in b', f"[rank3]: {line}")
        ],
        [
            "Cell In[1], line 1",
            "File ~/site-packages/accelerate/utils/other.py:2, in wrap(model)",
            "----> 2  call()",
            SYMPTOM,
        ],
        ["│ /site-packages/accelerate/utils/other.py:2 in wrap    │", "│ ❱ 2 │   return call()  │", SYMPTOM],
        ["../site-packages/accelerate/utils/other.py:2: in wrap", "    return call()", f"E   {SYMPTOM}"],
    ],
)
@pytest.mark.parametrize("block_size", [50, 1 << 20])
def test_the_innermost_frame_is_read_from_any_traceback(lines, block_size, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", block_size)
    innermost = sightings("\n".join(lines))[0].frames[-1]
    assert innermost.function == "wrap" and innermost.is_in("accelerate") and innermost.is_in("accelerate.utils.other")
    assert not any(map(innermost.is_in, ["peft", "utils", "accelerate.util"]))


@pytest.mark.parametrize(
    "lines",
    [
        [*FRAMES, "ValueError: something else", SYMPTOM],
        [*FRAMES, "Traceback (most recent call last):", SYMPTOM],
        [*FRAMES, *["step"] * 100, SYMPTOM],
        ["/site-packages/accelerate/hooks.py:12: UserWarning: careful", SYMPTOM],
    ],
)
def test_other_frames_and_warnings_are_no_part_of_the_traceback(lines):
    assert sightings("\n".join(lines))[0].frames == ()


def test_a_message_with_a_traceback_is_found_behind_many_without():
    first, last = sightings("\n".join([*[SYMPTOM] * 500, *TRACEBACK]))
    assert (first.line_number, last.line_number, len(last.frames)) == (1, 506, 2)


@pytest.mark.parametrize(
    ("line", "in_source"),
    [
        ('    raise AssertionError("No kernel")', True),
        ('[rank0]:     warnings.warn(f"No kernel")', True),
        ('        "No kernel, "', True),
        ('    288         "No kernel"', True),
        ('--> 289     fail("No kernel")', True),
        ('│ ❱ 289 │   fail("No kernel")', True),
        ("AssertionError: No kernel", False),
        ("    AssertionError: No kernel", False),
        (" 3: AssertionError: No kernel", False),
        ("error: RuntimeError('No kernel')", False),
        ('    "message": "AssertionError: No kernel",', False),
    ],
)
def test_source_that_quotes_a_message_is_told_from_the_message(line, in_source):
    assert sightings(line, pattern_of("No kernel"))[0].in_source is in_source
