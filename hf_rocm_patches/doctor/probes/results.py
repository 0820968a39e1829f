"""The probes' ids, and what one reports."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Verdict = Literal["pass", "wrong", "error", "crash", "timeout", "skip"]

START = "start"
"""Importing torch and opening the GPU, with which every child begins."""
ALL_REDUCE = "all-reduce"
PER_GPU = (
    "allocation",
    *(f"matmul-{dtype}" for dtype in ("fp32", "fp16", "bf16", "fp64", "fp8")),
    "convolution-2d",
    "convolution-3d",
    *(f"attention-{backend}" for backend in ("math", "flash", "efficient", "cudnn")),
    "bitsandbytes-4bit",
    "bitsandbytes-8bit",
    "compile",
    "training",
)
WHAT_RUNS = {
    "allocation": "Importing torch and opening the GPU; then blocks are written, read and freed beside one that stays",
    "matmul": "Matrix products in that dtype",
    "convolution": "A convolution, forward and backward",
    "attention": "That back end of torch's attention alone, on several kinds of call, forward and backward",
    "bitsandbytes": "A quantized layer, forward and backward",
    "compile": "A function under torch.compile",
    "training": "A few steps of a small transformer under bf16 autocast",
    ALL_REDUCE: "Sums over all of this node's GPUs that work, with one process for each",
}
"""By kind."""


def kind_of(probe: str) -> str:
    """As problems name it in their `probes`."""
    return {START: "allocation", ALL_REDUCE: ALL_REDUCE}.get(probe) or probe.partition("-")[0]


def one_line(message: str) -> str:
    """Cut between words only: the report could not recognise half a name or half a token."""
    return textwrap.shorten(message, 400)


class Wrong(Exception):
    """The device's result is not the CPU's."""


class Unsupported(Exception):
    """This torch or this GPU does not claim to do it."""


class Answer(NamedTuple):
    """What a child says of one probe."""

    result: Verdict
    detail: str
    architectures: list[str | None] | None = None
    log_size: int = 0
    """What is printed after this belongs to the next probe."""


@dataclass(frozen=True)
class ProbeResult:
    """The fields are the keys of a probe in `doctor --probe --json`."""

    id: str
    gpu: int | None
    """As torch numbers them. None for the CPU, and for a probe of several GPUs."""
    result: Verdict
    detail: str
    remedy: str | None = None
    """The line that made it pass."""
    cure: Mapping[str, str] | None = field(default=None, compare=False)
    """That line's variables. The JSON leaves them out."""

    def as_json(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "cure"}

    @property
    def failed(self) -> bool:
        return self.result not in ("pass", "skip")

    @property
    def spoils_the_process(self) -> bool:
        """After an error, HIP may fail every later call, which would be blamed on the next probe."""
        return self.failed and self.result != "wrong"

    @property
    def stops_the_rest(self) -> bool:
        return self.spoils_the_process and self.id in (START, "allocation")

    @property
    def head(self) -> str:
        return ("" if self.gpu is None else f"GPU {self.gpu}: ") + f"{self.id}: {self.result}"

    @property
    def line(self) -> str:
        return f"{self.head}: {self.detail}" if self.detail else self.head
