"""Graphs of kernels, which are captured once and replayed."""

from hf_rocm_patches.problems import Problem, Remedy, Setup, Sign, confirmed, generic, hip_error, vague

_DURING_CAPTURE = (
    "{operation not permitted when stream is capturing|operation failed due to a previous error during capture|"
    "operation not permitted on an event last recorded in a capturing stream}"
)
_WATCHDOG = Sign(r"watchdog thread terminated")


def _may_lack_fix(setup: Setup) -> bool:
    if setup.rocm == (7, 2):  # Only AMD's own labels have the third number.
        return not any(f"+rocm7.2.{digit}" in str(setup.torch) for digit in range(1, 10))
    return setup.rocm is None or setup.rocm < (7, 2) or (7, 9) <= setup.rocm <= (7, 11)


WATCHDOG_BREAKS_CAPTURE = Problem(
    id="watchdog-breaks-capture",
    summary="torch's watchdog for RCCL breaks the capture of a graph",
    messages=generic(_DURING_CAPTURE, only=_WATCHDOG),
    when="with graphs on several GPUs, as in vLLM and SGLang, before ROCm 7.2.1 and with 7.9 to 7.11",
    applies=_may_lack_fix,
    cause="The watchdog's thread asks about an event while another thread captures a graph, which this HIP forbids.",
    check="The log says that the `watchdog thread terminated`.",
    remedy=Remedy(
        "This does without the watchdog. The fix is in ROCm 7.2 from 7.2.1 on, and in 7.12 and later.",
        variables={"TORCH_NCCL_BLOCKING_WAIT": "1"},
    ),
    sources=confirmed("pytorch/pytorch#176251", "vllm-project/vllm#31259", "ROCm/rocm-systems!3176"),
)

GRAPH_CAPTURE_FAILS = Problem(
    id="graph-capture-fails",
    summary="A call is not allowed while a graph is captured",
    messages=[
        *vague(_DURING_CAPTURE, "hipErrorStreamCapture{Unsupported|Invalidated}", "hipErrorCapturedEvent"),
        *hip_error("the operation cannot be performed in the present state", frame="torch.cuda.graphs"),
    ],
    when="with graphs, as in vLLM, SGLang and `torch.compile`'s reduce-overhead mode",
    cause="Some code made a call that HIP forbids during the capture of a graph. hipBLASLt does on its first use of a "
    "stream, and so have custom all-reduces.",
    check="The job runs without graphs.",
    remedy="Run without graphs: `--enforce-eager` in vLLM, `--disable-cuda-graph` in SGLang, the default mode in "
    "`torch.compile`. In your own capture, first warm up on the stream that is captured, and end each capture once, "
    "before the next begins.",
    sources=confirmed("ROCm/TransformerEngine#644", "sgl-project/sglang#23580", "ROCm/rccl#2022"),
)
