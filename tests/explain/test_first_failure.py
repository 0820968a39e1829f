"""The lines are written from the sources of srun, torchrun, ProcessGroupNCCL and faulthandler."""

import io
import sys
import textwrap

import pytest

from hf_rocm_patches.explain.causes import explain_logs
from hf_rocm_patches.explain.logs import text
from tests.support.interpreters import run_command
from tests.support.logs import ROCM, traceback

pytestmark = pytest.mark.usefixtures("sysroot")

HOST = "nid005123"
OTHERS = [rank for rank in range(16) if rank != 11]
KEY_ERROR = traceback("transformers.trainer:train", "KeyError: 'num_workers'").splitlines()
STACK = ["Current thread 0x00007f98adcb7b80 (most recent call first):", '  File "/app/data.py", line 8 in fetch']
SEGFAULT = ["Fatal Python error: Segmentation fault", "", *STACK]
ABORTS = ["srun: error: nid005122: tasks 0-7: Aborted", f"srun: error: {HOST}: tasks 8-10,12-15: Aborted"]
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed."
NOT_COME = " 0: hf_rocm_patches: rank 0: fsdp2-load: after 60 seconds, rank 11 has not come. Still waiting"


def label(task, lines):
    return [f"{task:2}: {line}" for line in lines]


def hooked(rank, lines):
    return [f"[rank{rank}]: {line}" for line in lines]


def timeouts(ranks=OTHERS, per_task=1):
    words = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE) ran for 600031 ms"
    lines = "[rank{0}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:632] [Rank {0}] {1}", "Fatal Python error: Aborted"
    return [line for rank in ranks for line in label(rank // per_task, [it.format(rank, words) for it in lines])]


def srun(task, how):
    return f"srun: error: {HOST}: task {task}: {how}"


def summary(rank, status, host=HOST):
    return [
        f"E0101 10:00:01.1 7 torch/distributed/elastic/multiprocessing/api.py:1002] failed (exitcode: {status}) "
        f"local_rank: {rank % 8} (pid: 9) of binary: /venv/bin/python",
        *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ").splitlines(),
        *("Root Cause (first observed failure):", "[0]:", "  time      : 2026-01-01_10:00:01", f"  host      : {host}"),
        *(f"  rank      : {rank} (local_rank: {rank % 8})", f"  exitcode  : {status} (pid: 9) "),
    ]


def explained(*logs):
    return explain_logs([(str(name), io.BytesIO("\n".join(log).encode())) for name, log in enumerate(logs)], [])


def first(*logs):
    found = explained(*logs).first_failure
    return found and (found.ending.rank, found.ending.host, found.how)


@pytest.mark.parametrize("comes_first", [True, False])
@pytest.mark.parametrize(
    ("lines", "host", "how", "words"),
    [
        ([srun(11, "Segmentation fault (core dumped)")], HOST, "signal", "task 11"),
        ([*label(11, SEGFAULT), srun(11, "Exited with exit code 139")], HOST, "signal", "Fatal"),
        (label(11, [f"[{HOST}:77   :0:77] Caught signal 7 (Bus error: nonexistent"]), HOST, "signal", "Caught"),
        ([srun(11, "Out Of Memory")], HOST, "out-of-memory", "task 11"),
        ([f" 8: {OOM_KILL}", srun(11, "Out Of Memory")], HOST, "out-of-memory", "oom_kill"),
        (label(11, hooked(11, KEY_ERROR)), None, "exception", "KeyError"),
        ([*label(11, KEY_ERROR), srun(11, "Exited with exit code 1")], HOST, "exception", "KeyError"),
        (
            [*label(11, KEY_ERROR[:1] + KEY_ERROR[3:]), srun(11, "Exited with exit code 1")],
            HOST,
            "exception",
            "KeyError",
        ),
        (label(11, [*KEY_ERROR[:-1], "StopIteration"]), None, "exception", "StopIteration"),
        (label(11, [*KEY_ERROR[:-1], "zlib.error: invalid block type"]), None, "exception", "zlib"),
        (label(11, hooked(11, ["RuntimeError: DefaultCPUAllocator: can't allocate"])), None, "out-of-memory", "CPU"),
        (label(11, hooked(11, ["torch.OutOfMemoryError: CUDA out of memory."])), None, "out-of-memory", "CUDA"),
        ([NOT_COME], None, "absent", "not come"),
        ([], None, "absent", "Watchdog"),
    ],
)
def test_one_of_16_tasks_fails_and_the_others_time_out(lines, host, how, words, comes_first):
    log = [ROCM, *(lines + timeouts() if comes_first else timeouts() + lines), *ABORTS]
    explanation = explained(log)
    assert first(log) == (11, host, how) and explanation.matches == []
    assert words in log[explanation.first_failure.ending.line_number - 1]


def test_a_silent_rank_that_slurm_ends_was_absent_and_its_stack_says_where():
    log = [*timeouts(), *ABORTS, "srun: Terminating StepId=7.0", *label(11, STACK), srun(11, "Killed")]
    assert first(log) == (11, HOST, "absent")
    assert explained(log).first_failure.stack == ("/app/data.py:8 in fetch",)


@pytest.mark.parametrize("ranks", [range(16), range(15), OTHERS[1:], [0, 1, 2]])
def test_no_rank_is_called_absent_unless_all_the_others_appear(ranks):
    log = [ROCM, "Using hsn0", *timeouts(ranks)]
    assert first(log)[2] == "timeout" and explained(log).matches


@pytest.mark.parametrize(
    "sign", ["15: loading", "WORLD_SIZE=16", " 0: nid1:5:5 [0] NCCL INFO comm 0x1 rank 0 nranks 16"]
)
def test_the_last_rank_is_missed_where_the_log_shows_the_job_s_size(sign):
    assert first([sign, *timeouts(range(15))]) == (15, None, "absent")
    assert first([sign, *timeouts(OTHERS[:-1])])[2] == "timeout"


def test_our_roll_call_needs_no_other_rank_and_is_void_once_the_rank_has_come():
    assert first([NOT_COME, *timeouts([0])]) == first([NOT_COME]) == (11, None, "absent")
    assert first([NOT_COME, " 0: {'loss': 2.5}"]) is None
    assert first([NOT_COME, *timeouts(range(16))])[2] == "timeout"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*SEGFAULT, *summary(11, -11)], (11, HOST, "signal")),
        ([*KEY_ERROR, *summary(11, 1)], (11, HOST, "exception")),
        ([*summary(11, -9), OOM_KILL], (11, HOST, "out-of-memory")),
        (summary(11, 3), (11, HOST, None)),
        (SEGFAULT, (None, HOST, "signal")),
    ],
)
def test_under_srun_torchrun_a_task_is_a_node(lines, expected):
    waiting = [*timeouts(range(8), per_task=8), *label(0, summary(0, -6, "nid005122"))]
    assert first([*label(1, lines), srun(1, "Exited with exit code 1"), *waiting]) == expected


@pytest.mark.parametrize(
    ("before", "root", "other", "how"),
    [([], -6, -6, "signal"), ([], -11, 1, "signal"), ([], 1, 1, None), (KEY_ERROR, 1, 1, "exception")],
)
@pytest.mark.parametrize("is_whole", [True, False])
def test_torchrun_s_root_cause_counts_before_the_failures_that_it_lists_above_it(before, root, other, how, is_whole):
    lines = summary(11, root)
    listed = ["Failures:", "[1]:", *summary(8, other)[-4:], "  error_file: <N/A>", "-" * 60]
    assert first([*before, *(lines[:-6] if is_whole else []), *listed, *lines[-6:]]) == (11, HOST, how)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ([srun(11, "Segmentation fault")], (11, HOST, "signal")),
        ([srun(11, "Killed")], (11, HOST, "signal")),
        ([], (11, None, "absent")),
    ],
)
def test_ranks_that_the_watchdog_aborts_for_a_lost_peer_are_not_blamed(last, expected):
    lost = (
        "[rank{0}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:1895] [PG ID 0 PG GUID 0(default_pg) Rank {0}] Process group "
        "watchdog thread terminated with exception: NCCL error: remote process exited or there was a network error"
    )
    log = [line for rank in OTHERS for line in label(rank, [lost.format(rank), "Fatal Python error: Aborted"])]
    assert first([*log, *ABORTS, *last]) == expected


@pytest.mark.parametrize("end", ["Killed", "Exited with exit code 1"])
def test_no_host_is_blamed_for_a_job_that_was_cancelled(end):
    cancelled = " 0: slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01 DUE TO PREEMPTION ***"
    assert first([cancelled, srun(3, end)]) == (None, None, "signal")
    assert first([srun(3, end), cancelled])[1] == HOST
    assert first([cancelled, srun(3, end), *KEY_ERROR])[2] == "exception"


def test_a_traceback_may_be_only_in_torchrun_s_summary():
    recorded = ["  error_file: /tmp/error.json", f"  traceback : {KEY_ERROR[0]}", *(f"  {it}" for it in KEY_ERROR[3:])]
    log = [*summary(11, 1), *recorded]
    assert first(log) == (11, HOST, "exception") and explained(log).first_failure.ending.line_number == len(log)


def test_spaces_and_carriage_returns_at_the_lines_ends_change_nothing():
    log = [*KEY_ERROR[:-1], "StopIteration", *summary(3, 1)]
    assert first([f"{line}  \r" for line in log]) == first(log) == (3, HOST, "exception")


def test_an_exception_counts_where_it_comes_before_the_rank_s_own_timeout():
    raised = label(11, hooked(11, KEY_ERROR))
    assert first([*raised, *timeouts(range(16))]) == (11, None, "exception")
    assert first([*timeouts(range(16)), *raised]) == (0, None, "timeout")


def test_a_task_is_no_rank_where_nothing_shows_that():
    assert first([srun(1, "Out Of Memory"), *timeouts(range(8), per_task=8)]) == (None, HOST, "out-of-memory")
    assert first([srun(1, "Segmentation fault"), *timeouts([0])]) == (None, HOST, "signal")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (KEY_ERROR, (None, None, "exception")),
        *(
            ([KEY_ERROR[0], start, *KEY_ERROR[3:]], (None, None, "exception"))
            for start in (
                '  File "/venv/bin/llamafactory-cli", line 8, in <module>',
                '  File "<frozen runpy>", line 198, in _run_module_as_main',
            )
        ),
        (['  File "/app/train.py", line 3', "    x = (", "SyntaxError: never closed"], (None, None, "exception")),
        (["[launch.py:325:sigkill_handler] ['python'] exits with return code = -9"], (None, None, "signal")),
        (["subprocess.CalledProcessError: Command 'python' died with <Signals.SIGKILL: 9>."], (None, None, "signal")),
        (["job.sh: line 9:  4242 Killed                  python train.py"], (None, None, "signal")),
        (["Error executing job with overrides: ['lr=1']", KEY_ERROR[0], *KEY_ERROR[3:]], (None, None, "exception")),
        *(
            ([f"KeyError     {KEY_ERROR[0][:-1]}", cell, "----> 1 go()", "", "KeyError: 1"], (None, None, "exception"))
            for cell in ("Cell In[4], line 1", "<ipython-input-4-9f2c> in <cell line: 1>()")
        ),
        (["[n2:3285 :0:3285] Caught signal 11 (Segmentation fault: address not mapped"], (None, "n2", "signal")),
        (["mpirun noticed that process rank 3 with PID 0 on node n2 exited on signal 11 (Seg"], (3, "n2", "signal")),
        (
            ["error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***", srun(0, "Terminated")],
            (None, None, "timeout"),
        ),
        (["Traceback (most recent call last):", *KEY_ERROR[3:], "step 2"], None),
        (["KeyError: 'a' is what it would raise", "the Segmentation fault is mended", "exitcode: 0"], None),
    ],
)
def test_other_endings(log, expected):
    assert first(log) == expected


def test_a_silent_rank_s_logged_traceback_counts_unless_training_went_on():
    logged = label(11, KEY_ERROR[:1] + KEY_ERROR[3:])
    assert first([*logged, *timeouts()]) == (11, None, "exception")
    assert first([*logged, " 0: {'loss': 2.5}", *timeouts()]) == (11, None, "absent")


def test_each_rank_may_have_its_own_file():
    found = explained(timeouts([0]), timeouts([1]), hooked(2, KEY_ERROR)).first_failure.ending
    assert (found.rank, found.file, found.line_number) == (2, "2", len(KEY_ERROR))


def test_1024_ranks_in_many_blocks_among_errors_that_were_caught(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 1 << 16)
    noise = [line for rank in range(1024) for line in label(rank, ["ValueError: skipped a sample"])] * 10
    waiting = timeouts(rank for rank in range(1024) if rank != 700)
    assert first([*noise, *waiting]) == (700, None, "absent")
    log = [*noise, *label(700, KEY_ERROR), *noise, *waiting]
    assert explained(log).first_failure.ending.line_number == len(noise) + len(KEY_ERROR)


def test_what_follows_a_progress_bar_keeps_its_label():
    log = [f" 0: \r 10%|#  | 1/10\r 20%|## | 2/10{SEGFAULT[0]}", *label(0, SEGFAULT[1:]), *timeouts(range(1, 16))]
    assert first(log) == (0, None, "signal")


def test_a_time_before_every_line_changes_nothing():
    log = [*hooked(11, KEY_ERROR), *summary(11, 1)]
    assert first([f"2026-01-01T10:00:00.{n:03}Z {line}" for n, line in enumerate(log)]) == (11, HOST, "exception")


def test_a_rank_that_was_only_late_is_not_blamed_for_the_time_limit():
    limit = "error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***"
    assert first([NOT_COME, " 0: \r 10%|#  | 1/10", limit]) == (None, None, "timeout")
    assert first([NOT_COME, " 0: \rLoading checkpoint shards: 10%|#  | 1/10", limit]) == (11, None, "absent")


@pytest.mark.parametrize(("why", "how"), [(" DUE TO TIME LIMIT", "timeout"), (" DUE TO PREEMPTION", "signal")])
def test_a_rank_that_complains_of_slurm_s_signal_is_not_blamed(why, how):
    complaint = traceback("RuntimeError: DataLoader worker (pid 5) is killed by signal: Terminated.").splitlines()
    assert first([f"*** STEP 7.0 ON n1 CANCELLED AT 2026-01-01{why} ***", *hooked(3, complaint)]) == (None, None, how)


def test_a_node_that_fails_is_named_and_its_network_is_not_blamed():
    log = [ROCM, f"srun: error: Node failure on {HOST}", *timeouts(range(8)), *ABORTS]
    assert first(log) == (None, HOST, "absent") and explained(log).matches == []


@pytest.mark.parametrize(
    "error", ["ConnectionResetError: [Errno 104] Connection reset by peer", "subprocess.CalledProcessError: gcc"]
)
def test_a_rank_s_own_error_may_look_like_a_peer_s_or_a_launcher_s(error):
    log = [ROCM, *label(11, hooked(11, traceback(error).splitlines())), *timeouts(), *ABORTS]
    assert first(log) == (11, None, "exception") and explained(log).matches == []


def test_a_traceback_from_the_top_was_only_logged_where_training_goes_on():
    went_on = [*label(3, KEY_ERROR), " 0: {'loss': 2.5}"]
    assert first(went_on) is None
    assert first([*went_on, srun(11, "Segmentation fault"), *timeouts()]) == (11, HOST, "signal")
    assert first([*went_on, srun(3, "Exited with exit code 1"), *timeouts([0, 1])]) == (3, HOST, "exception")


@pytest.mark.parametrize("death", [SEGFAULT, ["Fatal Python error: Aborted", *STACK]])
def test_a_file_is_a_rank_s_where_the_other_files_names_show_that(death):
    waited = [[line[4:] for line in timeouts([rank])] for rank in (0, 1, 3)]
    logs = waited[0], waited[1], death, waited[2]
    assert first(*logs) == (2, None, "signal") and explained(*logs).first_failure.stack
    assert first(waited[2], waited[0], SEGFAULT) == (None, None, "signal")


def test_the_job_s_number_in_a_file_s_name_is_no_rank():
    logs = {f"rank{rank}.log": timeouts([rank]) for rank in (0, 1)} | {"slurm-4242.out": [srun(5, "Bus error")]}
    opened = [(name, io.BytesIO("\n".join(log).encode())) for name, log in logs.items()]
    assert explain_logs(opened, []).first_failure.ending.rank == 5


@pytest.mark.parametrize("status", [-6, -9])
def test_each_node_may_have_its_own_file(status):
    assert first(timeouts(range(8), per_task=8), summary(11, status)) == (11, HOST, "signal")


def test_a_hung_rank_has_the_odd_one_of_the_stacks_that_torchrun_s_signal_brings():
    waits = [STACK[0], '  File "/app/train.py", line 9 in step']
    log = [*(line[4:] for line in timeouts([0, 2, 3])), *waits, *STACK, *waits, *summary(1, -15)]
    assert explained(log).first_failure.stack == ("/app/data.py:8 in fetch",)
    assert not explained([*log, *STACK]).first_failure.stack


@pytest.mark.parametrize(
    ("fault", "how"),
    [("{}['labels']", "exception"), ("ctypes.string_at(0)", "signal"), ("signal.raise_signal(9)", "signal")],
)
def test_a_real_torchrun(tmp_path, fault, how):
    script = f"""
        import ctypes, faulthandler, signal, torch, torch.distributed as distributed
        faulthandler.enable()
        distributed.init_process_group("gloo")
        distributed.barrier()
        if distributed.get_rank() == 1:
            {fault}
        distributed.all_reduce(torch.ones(1))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *rendezvous, "--nproc-per-node=2", "train.py"]
    log = run_command(torchrun, cwd=tmp_path, check=False).stderr
    rank, host, found = first([log])
    assert (rank, found) == (1, how) and f"host      : {host}\n" in log
