import pytest

from hf_rocm_patches.engine import Evidence, Library, Patch, Releases
from hf_rocm_patches.engine.gating import pin_obstacle

TOY = Library("toy", package="toy", oldest_supported="1.6.0")
OPEN = Releases(since="1.6.0", tested_through="1.16.0")
CLOSED = Releases(since="1.9.0", fixed_in="1.14.0")


def declare(**fields):
    defaults = {"id": "toy", "summary": "", "library": TOY, "releases": OPEN, "wraps": {"toy:work": id}}
    return Patch(**{"evidence": Evidence.REPRODUCED, **defaults, **fields})


@pytest.mark.parametrize(
    ("pin", "installed", "state", "state_when_forced"),
    [
        (OPEN, "1.5.2", "untested", None),
        (OPEN, "1.6.0", None, None),
        (OPEN, "1.16.0+site", None, None),
        (OPEN, "1.16.9.post1", None, None),
        (OPEN, "1.17.0.dev0", "untested", None),
        (OPEN, "2.0", "untested", None),
        (OPEN, "nightly", "untested", None),
        (CLOSED, "1.5.2", "untested", "not-needed"),
        (CLOSED, "1.8.1", "not-needed", "not-needed"),
        (CLOSED, "1.9", None, None),
        (CLOSED, "1.14.0.dev0", None, None),
        (CLOSED, "1.14.0rc1+site", None, None),
        (CLOSED, "1.14.0+site", "retired", "retired"),
        (CLOSED, "3.0.0", "retired", "retired"),
    ],
)
def test_pins(pin, installed, state, state_when_forced):
    verdicts = [pin_obstacle(declare(releases=pin), installed, forced=forced) for forced in (False, True)]
    assert [verdict and verdict.state for verdict in verdicts] == [state, state_when_forced]


def test_a_pin_without_an_end_is_tested_through_its_start():
    assert Releases(since="1.6.0") == Releases(since="1.6.0", tested_through="1.6.0")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Releases(since="2.0", fixed_in="1.0"), "before it starts"),
        (lambda: Releases(since="1.0", fixed_in="2.0", tested_through="1.5"), "not both"),
        (lambda: Releases(since="one"), "Invalid version"),
        (lambda: declare(id="Toy_Fix"), "lower-case"),
        (lambda: declare(wraps={}), "at least one"),
        (lambda: declare(wraps={"toy.work": id}), "package.module:name"),
        (lambda: declare(wraps={"toy:work": id, "toyota:work": id}), "one library"),
        (lambda: declare(evidence="guessed"), "evidence must be"),
        (lambda: declare(log_patterns="one string"), "log_patterns must be"),
    ],
)
def test_a_mistaken_declaration_names_the_mistake(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
