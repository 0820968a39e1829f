"""Importing this makes the process look like Windows to our package, and to nothing else.

torch and the standard library still need Linux underneath, so the answer depends on who asks.
"""

import builtins
import os
import re
import signal
import socket
import sys
from types import ModuleType

MISSING_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
MISSING_NAMES = {
    os: r"fork\w*|register_at_fork|sched_\w+|[gs]ete?[ug]id|getgroups|[gs]et(pg|s)id|killpg|uname|sysconf\w*|statvfs"
    r"|major|minor|mkfifo|pipe2|pread|pwrite|chown|nice|wait[34]?|waitid|WNOHANG|O_NONBLOCK|O_CLOEXEC|getloadavg",
    signal: r"SIG(KILL|PIPE|XFSZ|HUP|QUIT|ALRM|CHLD|STOP|CONT|USR[12]|BUS)|alarm|setitimer|pthread_\w+",
    socket: r"AF_UNIX",
}
OTHER_VALUES = {(sys, "platform"): "win32", (os, "name"): "nt"}
_import = builtins.__import__


def _we_are_asking():
    caller = sys._getframe(1).f_back  # None when the interpreter itself asks, at exit.
    return caller is not None and caller.f_globals.get("__name__", "").startswith("hf_rocm_patches")


class _Module(ModuleType):
    def __getattribute__(self, name):
        if name not in ("_getframe", "__class__") and _we_are_asking():
            if self in MISSING_NAMES and re.fullmatch(MISSING_NAMES[self], name):
                raise AttributeError(f"Windows has no {name}")
            if (self, name) in OTHER_VALUES:
                return OTHER_VALUES[self, name]
        return super().__getattribute__(name)


def _import_unless_missing(name, *args, **kwargs):
    if name in MISSING_MODULES and _we_are_asking():
        raise ImportError(f"Windows has no {name}")
    return _import(name, *args, **kwargs)


builtins.__import__ = _import_unless_missing
for module in (sys, *MISSING_NAMES):
    module.__class__ = _Module
