"""Turning faulthandler on and off, without ever displacing another handler."""

import atexit
import ctypes
import faulthandler
import functools
import signal
import sys
import weakref
from collections.abc import Callable
from typing import Any


class _Stderr:
    """faulthandler holds this until the program gives it a file of its own."""

    def fileno(self) -> int:
        return 2


class Dump:
    """The stacks of all threads at these signals, each of which then takes its default course."""

    def __init__(self, numbers: list[int], turn_on: Callable[[Any], None], turn_off: Callable[[], object]) -> None:
        self._numbers, self._turn_on, self._turn_off = numbers, turn_on, turn_off
        self._file: Callable[[], _Stderr | None] = lambda: None
        self._handler: int | None = None

    def start(self) -> None:
        if sys.__stderr__ and not any(_is_taken(number) for number in self._numbers):
            self.stop()  # Where a handler has come and gone, faulthandler believes that it still has the signal.
            self._turn_on(file := _Stderr())
            self._file, self._handler = weakref.ref(file), _handler_in(_action(self._numbers[0]))

    def stop(self) -> bool:
        """Whether it was in effect. faulthandler puts the defaults back, also over a handler that has come since."""
        if self._file() is None:
            return False
        others = self._actions_of_others()
        self._turn_off()
        for number, action in others.items():
            ctypes.pythonapi.sigaction(number, action, None)
        return not others

    def make_way(self) -> None:
        """Python turns faulthandler off as it ends, while a JVM's threads may still need their handlers."""
        if self._file() and self._actions_of_others():
            self.stop()

    def _actions_of_others(self) -> dict[int, Any]:
        actions = {number: _action(number) for number in self._numbers}
        return {number: action for number, action in actions.items() if _handler_in(action) != self._handler}


def _is_taken(number: int) -> bool:
    """UCX, which MPI loads, only reports a crash and dies of it. faulthandler passes the signal on to it."""
    if (handler := _handler_in(_action(number))) is None:
        return False
    place = (ctypes.c_char_p * 4)()  # A `Dl_info`, which starts with the library's path.
    ctypes.pythonapi.dladdr(ctypes.c_void_p(handler), place)
    return b"/libucs" not in (place[0] or b"")


def _action(number: int) -> Any:
    """A `struct sigaction`, with room to spare. Python's `signal` module does not know a native handler, as a JVM's."""
    action = (ctypes.c_void_p * 64)()
    ctypes.pythonapi.sigaction(number, None, action)
    return action


def _handler_in(action: Any) -> int | None:
    """None for the default."""
    return action[0]


def _dump_at_termination(file: _Stderr) -> None:
    _step_aside_for_the_program()(signal.SIGTERM, file, chain=True)


@functools.cache
def _step_aside_for_the_program() -> Callable[..., None]:
    """Returns the real `register`. After our call of it, the program's would install nothing."""
    real = faulthandler.register

    @functools.wraps(real)
    def register(*args: Any, **kwargs: Any) -> None:
        if signal.SIGTERM in (*args[:1], kwargs.get("signum")):
            TERMINATION.stop()
        real(*args, **kwargs)

    faulthandler.register = register
    return real


FATAL = Dump(
    [number for number in signal.Signals if number.name in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")],
    faulthandler.enable,
    faulthandler.disable,
)
TERMINATION = Dump([signal.SIGTERM], _dump_at_termination, lambda: faulthandler.unregister(signal.SIGTERM))
atexit.register(FATAL.make_way)
atexit.register(TERMINATION.make_way)
