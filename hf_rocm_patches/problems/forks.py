"""Processes that are forked from one that uses the GPU."""

from hf_rocm_patches.problems import Problem, Remedy, confirmed, generic, reported, vague

FORK_AFTER_HIP = Problem(
    id="fork-after-hip",
    summary="A process was forked after HIP had started",
    messages=[
        *generic("Cannot re-initialize CUDA in forked subprocess"),
        *vague("initialized before the `notebook_launcher` could create a forked subprocess"),
    ],
    when="with multiprocessing, DataLoader workers or vLLM, on Linux",
    cause="The parent had started HIP before it forked. Even `torch.cuda.is_available()` does, and some libraries "
    "call that on import.",
    remedy=Remedy(
        "This keeps that call from starting HIP, where the amdsmi package is installed. If the parent really uses the "
        "GPU first, start the children with the `spawn` method.",
        variables={"PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
    ),
    mended_by=("notebook-spawn",),
    sources=confirmed("vllm-project/vllm!46741", "vllm-project/vllm!15951"),
)

FORKED_WORKER_SEGFAULTS = Problem(
    id="forked-worker-segfaults",
    summary="A forked worker touches memory that HIP or the network card holds",
    messages=generic("DataLoader worker (pid …) is killed by signal: Segmentation fault"),
    when="on Instinct GPUs, with pinned memory on some releases of ROCm, or with RDMA",
    applies=lambda setup: setup.is_instinct,
    cause="A forked child can segfault on memory that its parent pinned for HIP or registered with the network card.",
    check="The job runs with workers that are not forked. A bug in the dataset's code gives the same message.",
    remedy='Pass multiprocessing_context="forkserver" to the DataLoader.',
    sources=reported("AMD-AGI/Primus!267", "AMD-AGI/Primus!697", "uccl-project/uccl#895"),
)
