"""What one line says of a process's end, whoever prints it: Python, torch, torchrun, Slurm, MPI, UCX or the shell."""

import enum
import re
from typing import NamedTuple

from hf_rocm_patches.explain.logs.tracebacks import frames_above


class Kind(enum.Enum):
    RAISED = "an exception of its own that nothing caught"
    LOGGED = "a traceback, which may have been caught"
    CRASHED = "a signal that only the process's own fault gives"
    OUT_OF_MEMORY = "no memory, on the host or the GPU"
    STOPPED = "an abort or a kill, which may follow from another's failure"
    EXITED = "a status other than 0"
    TERMINATED = "ended by its launcher, or the launcher's own error"
    TIMED_OUT = "waited in vain for other ranks, or reached the job's time limit"
    LOST_PEER = "found that another rank had gone"
    NODE_FAILED = "Slurm lost its node"
    MISSED = "another rank says that it has not come"


class Ending(NamedTuple):
    kind: Kind
    rank: int | None = None
    task: int | None = None
    """Slurm's, which is a rank or a whole node."""
    host: str | None = None
    detail: str = ""
    """The signal or the status, in words."""
    file: str = ""
    line_number: int = 0
    offset: int = 0
    line: str = ""
    is_later: bool = False
    """Whether torchrun lists it among the failures that are not the root cause."""


class Prefix(NamedTuple):
    text: str
    task: int | None
    rank: int | None


# Slurm's --label; then torchrun's --tee or Ray; then torch's excepthook and logger, or mpirun's --tag-output.
_PREFIX = re.compile(
    r"(?: *([0-9]{1,6}):(?: |$))?(?:\[(?!rank)[a-z_]+[0-9]+\]:|\([^()\n]*pid=[^()\n]*\) )?"
    r"(?:\[rank([0-9]{1,6})\]: ?|\[[0-9]+,([0-9]{1,6})\]<\w+>: ?)?"
)
SRUN = re.compile(r"srun: error: (?P<host>\S+): tasks? (?P<tasks>[0-9][0-9,-]{0,2000}): (?P<how>.+)")
_SIGNALS = {
    2: ("SIGINT", "Interrupt", Kind.TERMINATED),
    4: ("SIGILL", "Illegal instruction", Kind.CRASHED),
    6: ("SIGABRT", "Aborted", Kind.STOPPED),
    7: ("SIGBUS", "Bus error", Kind.CRASHED),
    8: ("SIGFPE", "Floating.point exception", Kind.CRASHED),
    9: ("SIGKILL", "Killed", Kind.STOPPED),
    11: ("SIGSEGV", "Segmentation fault", Kind.CRASHED),
    15: ("SIGTERM", "Terminated", Kind.TERMINATED),
}
_SIGNAL_WORDS = "|".join(words for _, words, _ in _SIGNALS.values())
# As faulthandler, a shell, multiprocessing and subprocess word them.
_SIGNAL = re.compile(
    rf"(?:Fatal Python error: |^|: line \d+: +\d+ )({_SIGNAL_WORDS})(?:$| +\(core dumped\)|  )"
    r"|(?:Exception: process \d+ terminated with signal |died with <Signals\.)(SIG\w+)"
)
_MPI = re.compile(
    r"process rank (?P<rank>[0-9]{1,6}) with PID \d+ on node (?P<host>\S+) exited on signal (?P<signal>[0-9]{1,2})\b"
)
_UCX = re.compile(r"\[(?P<host>[\w.-]+) *:[0-9 ]+:[0-9]+(?::[0-9 ]+)?\] Caught signal (?P<signal>[0-9]{1,2}) \(")
_EXIT_CODE = re.compile(r"(?:failed \(exitcode|^ *exitcode +|exits with return code) ?[:=] (-?[0-9]{1,10})\b")
_TIMED_OUT = re.compile(
    r"Watchdog caught collective operation timeout|watchdog got stuck|Timed out waiting \d+ms for"
    r"|(?:Dist|Rendezvous)\w*Error: .*[Tt]ime(?:d )?out|RendezvousTimeoutError|CANCELLED AT .* DUE TO TIME LIMIT"
)
_LOST_PEER = re.compile(
    r"(?:Runtime|Dist\w*)Error: .*(?:closed|reset) by peer|ncclRemoteError|remote process exited|gloo/transport"
    r"|communicator was aborted|unhandled system error|Dist(?:Network|Store)Error|Rendezvous\w+Error"
)
WATCHDOG_LOST_PEER = "terminated with exception: NCCL error: remote process exited"
# As Slurm says it, and as torchrun and a DataLoader then complain of it.
_CANCELLED = re.compile(r" CANCELLED AT |SignalException: .* signal: 15|is killed by signal: Terminated")
_NO_MEMORY = re.compile(r"MemoryError|(?:HIP|CUDA)(?: error:)? out of memory|DefaultCPUAllocator: ")
_MISSED = re.compile(r"hf_rocm_patches: .* seconds, ranks? ([0-9]{1,6})\b.* ha(?:s|ve) not come")
_EXCEPTION = re.compile(r"(?:^|\s)((?:\w+\.)*\w*(?:Error|Exception))(?:: |:?$)")
_ANY_NAME = re.compile(r"((?:\w+\.)*[A-Z]\w+|(?:\w+\.)+(?:\w*error|timeout))(?:: |$)")
_RECORDED = re.compile(r"  [\w.]*Error(?:: |$)")  # In torchrun's summary, often the only place that shows it.
_OF_A_LAUNCHER = re.compile(r"ChildFailed|CalledProcess|SignalException|Process(?:Raised|Exited)|Actor|EngineDead")
_ENTRY_POINTS = ("<module>", "_run_module_as_main")


def prefix_of(text: str, start: int = 0) -> Prefix:
    found = _PREFIX.match(text, start)
    assert found  # All of it is optional.
    return Prefix(found[0], _number(found[1]), _number(found[2] or found[3]))


def is_about_waiting(line: str) -> bool:
    return bool(_TIMED_OUT.search(line) or _LOST_PEER.search(line))


def ending_in(line: str, above: str) -> Ending | None:
    """`above` is the text before the line."""
    prefix, task, rank = prefix_of(line)
    words = line.removeprefix(prefix).rstrip()
    if srun := SRUN.search(line):
        host = None if re.search(r"[\[,]|^Unknown$", srun["host"]) else srun["host"]
        return _in_srun_s_words(srun["how"])._replace(task=_number(srun["tasks"]), host=host)
    if node := re.search(r"srun: error: Node failure on (\S+)", line):
        return Ending(Kind.NODE_FAILED, host=node[1])
    if mpi := _MPI.search(line):
        return _with_status(-int(mpi["signal"]))._replace(rank=int(mpi["rank"]), host=mpi["host"])
    if re.search(r"error: Detected [1-9]\d* oom.kill event", line):  # Its label is that of the node's first task.
        return Ending(Kind.OUT_OF_MEMORY)
    if missed := _MISSED.search(line):
        return Ending(Kind.MISSED, int(missed[1]))
    if (timed_out := _TIMED_OUT.search(line)) or WATCHDOG_LOST_PEER in line:
        in_group = re.search(r"\[Rank ([0-9]{1,6})\]", line)
        rank = int(in_group[1]) if rank is None and in_group else rank
        return Ending(Kind.TIMED_OUT if timed_out else Kind.LOST_PEER, rank, None if "TIME LIMIT" in line else task)
    if _CANCELLED.search(line):
        return _with_signal("SIGTERM")
    if status := _EXIT_CODE.search(words):
        ending = _in_torchrun_s_summary(_with_status(int(status[1])), prefix, above, words)
    elif signal := _SIGNAL.search(words):
        ending = _with_signal(signal[1] or signal[2])
    elif ucx := _UCX.search(words):
        ending = _with_status(-int(ucx["signal"]))._replace(host=ucx["host"])
    elif "Memory access fault by GPU" in words:
        ending = Ending(Kind.CRASHED, detail="a fault on the GPU")
    elif kind := _kind_of_exception(words, "[rank" in prefix, above + line):
        ending = Ending(kind)
    else:
        return None
    return ending._replace(rank=rank if ending.rank is None else ending.rank, task=task)


def _kind_of_exception(words: str, is_from_hook: bool, text: str) -> Kind | None:
    """torch.distributed's excepthook adds the rank, so what has that was not caught."""
    if _RECORDED.match(words) and "traceback : Traceback" in text and not _LOST_PEER.search(words):
        return Kind.LOGGED
    if not (name := _ANY_NAME.match(words) or _EXCEPTION.search(words)) or words.startswith((" ", "Traceback")):
        return None
    if name[1] == "KeyboardInterrupt" or (_OF_A_LAUNCHER.search(name[1]) and not is_from_hook):
        return Kind.TERMINATED
    frames = frames_above(text)
    if not (frames or (is_from_hook and _EXCEPTION.match(words))):
        return None
    # A traceback that is only logged starts where it was caught, which is seldom the script's top level.
    entry_points = ("", *_ENTRY_POINTS) if name[1] in ("SyntaxError", "IndentationError") else _ENTRY_POINTS
    from_the_top = any(it.function in entry_points and not it.is_installed for it in frames[:1])
    if not (from_the_top or _is_from_hydra(text) or (is_from_hook and not name.start())):
        return Kind.LOGGED
    if _LOST_PEER.search(words):
        return Kind.LOST_PEER
    return Kind.OUT_OF_MEMORY if _NO_MEMORY.search(words) else Kind.RAISED


def _is_from_hydra(text: str) -> bool:
    """Hydra catches a job's exception, prints the traceback without its top, and exits."""
    lines_above = text.rpartition("Traceback (most recent call last)")[0].rsplit("\n", 2)
    return any("Error executing job with overrides: " in line for line in lines_above[-2:])


def _in_torchrun_s_summary(ending: Ending, prefix: str, above: str, words: str) -> Ending:
    """The host and the rank stand on the two lines before the status. Only the root cause was killed by another."""
    lines = [line for line in above.splitlines() if line.startswith(prefix)][-5:]
    entry = re.search(r"host +: (\S+)\s*\n.*rank +: ([0-9]{1,6}) ", "\n".join(lines[-3:]))
    if not (entry and words.lstrip().startswith("exitcode")):
        return ending
    is_later = not any("Root Cause" in line for line in lines)
    kind = Kind.TERMINATED if is_later and ending.detail == "SIGKILL" else ending.kind
    return ending._replace(kind=kind, host=entry[1], rank=int(entry[2]), is_later=is_later)


def _in_srun_s_words(words: str) -> Ending:
    if status := re.match(r"Exited with exit code ([0-9]{1,3})", words):
        return _with_status(int(status[1]))
    return Ending(Kind.OUT_OF_MEMORY) if words.startswith("Out Of Memory") else _with_signal(words.strip())


def _with_status(status: int) -> Ending:
    """A shell between the launcher and the process turns a signal into a status above 128."""
    if (number := -status if status < 0 else status - 128) in _SIGNALS:
        return _with_signal(_SIGNALS[number][0])
    return _with_signal(f"signal {number}") if status < 0 else Ending(Kind.EXITED, detail=f"status {status}")


def _with_signal(words: str) -> Ending:
    known = (Ending(kind, detail=name) for name, text, kind in _SIGNALS.values() if re.match(f"{name}|{text}", words))
    return next(known, Ending(Kind.STOPPED, detail=words))


def _number(digits: str | None) -> int | None:
    return int(digits) if digits and digits.isdecimal() and len(digits) < 7 else None
