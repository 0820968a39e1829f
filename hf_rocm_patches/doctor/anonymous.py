"""Taking the user, the host, the home and secrets out of text that will be published."""

import contextlib
import getpass
import os
import re
import socket
import string
from collections.abc import Iterable

HIDDEN = "<hidden>"
_USER_VARIABLES = ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "SLURM_JOB_USER")
_HOST_VARIABLES = ("HOSTNAME", "HOST", "COMPUTERNAME", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST", "MASTER_ADDR")
_NODE_LISTS = ("SLURM_JOB_NODELIST", "SLURM_NODELIST")
# As the name of a user or a host these tell nothing of anyone, and the report is made of them.
_OUR_WORDS = {"amd", "gfx", "gpu", "hip", "linux", "python", "pytorch", "rocm", "torch"}
_NUMBERED_WORDS = {"", *_OUR_WORDS} - {"gpu"}  # As in gfx942 and rocm6.4.
_TELLS_NOTHING = rf"(?i)false|\d\d?(\.\d+){{1,2}}|\d\d?(,\d\d?)+|({'|'.join(_OUR_WORDS)})[\d.]*a?"
_PUBLIC_SITES = r"(?:[\w-]+\.)*(?:github\.com|amd\.com|pytorch\.org|huggingface\.co)(?![\w.@:-])"
_BY_SHAPE = (
    (r"(?<=://)[^\s/]*@", ""),
    (rf"(?<=://)(?!{_PUBLIC_SITES})[^\s'\"]+", "<host>"),  # With its path, which is a webhook's key.
    (r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "<address>"),
    (r"(://[^\s?]*\?)\S+", rf"\1{HIDDEN}"),
    (r"\b(?:hf_(?=[a-z0-9]{16})|gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA)[\w-]{16,}", HIDDEN),
    (r"(bearer\s+|(?:token|secret|password|api_?key)\s*=\s*)[^\s,;'\"]+", rf"\1{HIDDEN}"),
    # Anyone's home. On Windows, which WSL mounts, a name may hold spaces.
    (r"(?:\b[a-z]:|/mnt/[a-z])[\\/]+Users[\\/]+(?:[^\\/:;'\"\n]+(?=[\\/;'\"]|$)|[^\\/:;'\"\s]+)", "~"),
    (r"(/(?:home\d?|homes|users))/[^/\s:;'\"]+", r"\1/<user>"),
    (r"(?<![\w.])(?<!fabric/)\d{1,3}(?:\.\d{1,3}){3}(?![\w+]|\.\d)", "<address>"),  # libfabric's releases look so.
    (r"(?<!\w)(?<![0-9a-f]:)(?:fe80|f[cd]\w\w|2\w{3})(?::[0-9a-f]{0,5}){2,8}(?![\w:]|\.\d)", "<address>"),
)


def without_values(text: str, values: Iterable[str]) -> str:
    """A library's error may quote a variable's value, or one key in it. A release or a list of GPUs is no secret."""
    # Of the parts, only those that look like keys: the others are words such as "local" and "error".
    entries = (entry for value in values for entry in (value.strip(), *re.findall(r"(?=[\w-]*\d)[\w-]{8,}", value)))
    words = _longest_first(entry for entry in entries if len(entry) > 4 and not re.fullmatch(_TELLS_NOTHING, entry))
    return _replace(text, (rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])" for word in words), HIDDEN)


def anonymous(text: str) -> str:
    homes = _homes()
    text = _replace(text, (r"[\\/]+".join(map(re.escape, _parts(home))) + r"(?![\w-])" for home in homes), "~")
    for pattern, replacement in _BY_SHAPE:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE | re.MULTILINE)
    hosts = [socket.gethostname(), *(os.environ.get(name, "") for name in _HOST_VARIABLES)]
    labels = _longest_first([*hosts, *(host.partition(".")[0] for host in hosts)])
    names = [_word(label) for label in labels if not label.isdecimal() and label.lower() not in _OUR_WORDS]
    text = _replace(text, (name + r"(?:\.[\w-]+)*" for name in (*names, *_other_nodes())), "<host>")
    users = [*(os.environ.get(name, "") for name in _USER_VARIABLES), *(_parts(home)[-1] for home in homes)]
    with contextlib.suppress(OSError, KeyError):  # A container's user may have no name.
        users.append(getpass.getuser())
    return _replace(text, (_word(user) for user in _longest_first(users) if user.lower() not in _OUR_WORDS), "<user>")


def _other_nodes() -> list[str]:
    """Patterns for the job's nodes. Slurm lists them as in `nid[0012-0015],gpu7`."""
    listed = ",".join(os.environ.get(name, "") for name in _NODE_LISTS)
    nodes = _longest_first(re.sub(r"\[(\d*)[^\]]*\]", r"\1", listed).split(","))
    numbered = (
        re.sub(r"\d+", lambda number: rf"\d{{{len(number[0])},}}", re.escape(node))
        for node in nodes
        if node.lower() not in _OUR_WORDS and node.lower().rstrip(string.digits) not in _NUMBERED_WORDS
    )
    return [rf"(?<![a-z0-9]){pattern}(?![a-z0-9])" for pattern in numbered]


def _homes() -> list[str]:
    homes = [home for home in (os.path.expanduser("~"), os.environ.get("USERPROFILE")) if home and home != "~"]
    return _longest_first(path.rstrip("\\/") for home in homes for path in (home, os.path.realpath(home)))


def _parts(path: str) -> list[str]:
    return re.split(r"[\\/]+", path)


def _longest_first(names: Iterable[str]) -> list[str]:
    return sorted(set(filter(None, names)), key=len, reverse=True)


def _word(name: str) -> str:
    """A short name is part of too many words to be looked for inside them. Our own placeholders are left alone."""
    pattern = re.escape(name) if len(name) > 4 else rf"(?<![a-z]){re.escape(name)}(?![a-z])"
    return rf"(?!(?<=<)\w+>){pattern}"


def _replace(text: str, patterns: Iterable[str], replacement: str) -> str:
    pattern = "|".join(patterns)
    return re.sub(pattern, replacement, text, flags=re.IGNORECASE) if pattern else text
