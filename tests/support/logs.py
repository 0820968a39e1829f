"""Explaining a log in this process."""

import io

from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.patches.builtin import PATCHES

ROCM = "pytorch version: 2.9.1+rocm7.2"
NVIDIA = "GPU 0: NVIDIA H100 80GB HBM3"
WINDOWS = r"Python: C:\Users\me\venv\Scripts\python.exe"
NMS = "RuntimeError: operator torchvision::nms does not exist"
SEGFAULT = "Segmentation fault (core dumped)"


def matches(*logs, patches=PATCHES):
    """Each log is a text or a list of lines, and is named by its position."""
    texts = [log if isinstance(log, str) else "\n".join(log) for log in logs]
    return explain_logs(
        [(str(number), io.BytesIO(text.encode())) for number, text in enumerate(texts)], patches
    ).matches


def causes(*logs):
    return [match.subject.id for match in matches(*logs)]


def traceback(*frames_and_message):
    """Each frame is `module:function`, and a module alone is being imported."""
    *frames, message = frames_and_message
    lines = ["Traceback (most recent call last):", '  File "/app/train.py", line 3, in <module>', "    main()"]
    for module, _, function in (frame.partition(":") for frame in frames):
        path = f"/venv/lib/python3.12/site-packages/{module.replace('.', '/')}.py"
        lines += [f'  File "{path}", line 10, in {function or "<module>"}', "    go_on()"]
    return "\n".join([*lines, message])
