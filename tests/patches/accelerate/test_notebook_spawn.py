"""When notebook-spawn forks and when it spawns, what it does to scripts, and how tensors travel."""

import mmap
import multiprocessing
import operator
import os
import pickle
import sys
import textwrap
import threading
from pathlib import Path
from types import ModuleType
from unittest import mock

import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.accelerate.notebook_spawn.reproduction import fake_started_hip, loopback_rendezvous
from tests.support.interpreters import interpreter, run_command

FORKS, STARTS_HIP_ITSELF, SPAWNS = "accelerate==1.9.0", "accelerate==1.13.0", "accelerate==1.16.0"
# The second makes the trial ranks join the loopback store, instead of opening their own.
DEBUG_MODE = {"ACCELERATE_DEBUG_MODE": "true", "TORCHELASTIC_USE_AGENT_STORE": "True"}


def on_two_gpus(release):
    return interpreter(
        release,
        preload=("hf_rocm_patches.patches.accelerate.notebook_spawn.reproduction:fake_gpus_for_launch", "accelerate"),
    )


def launch(function, *args):
    from accelerate import notebook_launcher

    with loopback_rendezvous() as port:
        notebook_launcher(function, args, 2, use_port=port)


def how_ranks_start(*args):
    def note(*_):
        Path(f"rank{os.environ['RANK']}").write_text(type(multiprocessing.current_process()).__name__)

    launch(note, *args)
    return {path.read_text() for path in (Path("rank0"), Path("rank1"))}


def launcher_names():
    import torch.multiprocessing
    from accelerate import launchers
    from torch.distributed.launcher import api

    return [launchers.are_libraries_initialized, torch.multiprocessing.start_processes, api.elastic_launch]


def test_forks_as_before_while_hip_has_not_started():
    def check():
        import torch

        torch.cuda.is_available = lambda: False  # Forked trial ranks would take the faked GPUs for real ones.
        os.environ.update(DEBUG_MODE)
        stock = launcher_names()

        def sees_stock_names():
            assert launcher_names() == stock

        launch(sees_stock_names)
        return how_ranks_start(threading.Lock())

    assert on_two_gpus(FORKS).call(check) == {"ForkProcess"}


def test_refuses_bitsandbytes_as_before_where_it_forks():
    def check():
        stock = launcher_names()
        sys.modules["bitsandbytes"] = ModuleType("bitsandbytes")  # The real one would start HIP.
        with pytest.raises(RuntimeError, match="Please keep these imports"):
            launch(print)
        assert launcher_names() == stock

    on_two_gpus(FORKS).call(check)


def test_spawns_the_debug_launch_too_and_accepts_bitsandbytes_once_hip_has_started():
    def check():
        fake_started_hip()
        os.environ.update(DEBUG_MODE)
        sys.modules["bitsandbytes"] = ModuleType("bitsandbytes")
        os.register_at_fork(after_in_child=Path("forked").touch)
        return how_ranks_start(), Path("forked").exists()

    assert on_two_gpus(FORKS).call(check) == ({"SpawnProcess"}, False)


def test_spawns_where_the_launcher_itself_starts_hip():
    def check():
        import torch

        torch.cuda.is_available = lambda: fake_started_hip() or True
        assert not hf_rocm_patches.hardware.hip_has_started()
        return how_ranks_start()

    assert on_two_gpus(STARTS_HIP_ITSELF).call(check) == {"SpawnProcess"}


@pytest.mark.parametrize("kind", ["Queue", "SimpleQueue", "Lock", "Event", "Condition"])
def test_still_forks_for_a_queue_or_lock_that_only_a_fork_can_inherit(kind):
    def check():
        fake_started_hip()
        return how_ranks_start(getattr(multiprocessing.get_context("fork"), kind)())

    python = on_two_gpus(FORKS)
    assert python.call(check) == {"ForkProcess"}
    assert "forked because `args[0]`" in python.output


def test_names_such_a_queue_where_accelerate_spawns_and_does_not_refuse_bitsandbytes():
    def check():
        sys.modules["bitsandbytes"] = ModuleType("bitsandbytes")
        with pytest.raises(pickle.PicklingError, match=r'`args\[0\]` \(a .*Queue\).*get_context\("spawn"\)'):
            launch(print, multiprocessing.get_context("fork").Queue())

    on_two_gpus(SPAWNS).call(check)


def test_one_process_runs_the_function_itself():
    def check():
        from accelerate import notebook_launcher

        fake_started_hip()
        seen = []
        notebook_launcher(function=lambda: seen.append(launcher_names()), num_processes=1)
        assert seen == [launcher_names()]
        with pytest.raises(ValueError, match="num_processes"):
            notebook_launcher(print)

    on_two_gpus(FORKS).call(check)


SCRIPT_HEAD = """
    import multiprocessing, os, threading

    with open("imports", "a") as file:
        file.write(__name__ + " ")

    def launch(function, *args):
        from hf_rocm_patches.patches.accelerate.notebook_spawn import reproduction as notebook

        notebook.fake_gpus_for_launch()
        from accelerate import notebook_launcher

        with notebook.loopback_rendezvous() as port:
            notebook_launcher(function, args, num_processes=2, use_port=port)
"""


def run_script(folder, body, **variables):
    """What its ranks printed, and under which names it was imported."""
    (folder / "job.py").write_text(textwrap.dedent(SCRIPT_HEAD) + textwrap.dedent(body))
    result = run_command([sys.executable, "job.py"], SPAWNS, cwd=folder, **variables)
    return result.stdout, (folder / "imports").read_text().split()


def test_a_script_without_a_guard_does_not_run_again(tmp_path):
    body = """
        def train():
            print(f"trained from {os.path.basename(__file__)}")

        launch(train)
    """
    printed, imports = run_script(tmp_path, body)
    assert printed.count("trained from job.py") == 2
    assert imports == ["__main__"]


@pytest.mark.parametrize("activation", ["1", pytest.param("0", marks=pytest.mark.slow)])
def test_a_guarded_script_runs_as_with_upstream_spawn_and_keeps_what_its_ranks_wrote(tmp_path, activation):
    body = """
        import torch

        guard = threading.Lock()

        def train(scores, model, key):
            assert key == multiprocessing.current_process().authkey
            with guard, torch.no_grad():
                scores[int(os.environ["RANK"])] = model.bias[0] = 7
                print(f"workers would {multiprocessing.get_start_method()} from {__name__}")

        if __name__ == "__main__":
            scores, model = torch.zeros(2), torch.nn.Linear(1, 1)
            launch(train, scores, model, multiprocessing.current_process().authkey)
            print(scores.tolist(), model.bias.item())
    """
    printed, imports = run_script(tmp_path, body, HF_ROCM_PATCHES=activation)
    assert printed.count("workers would spawn from __mp_main__") == 2
    assert "[7.0, 7.0] 7.0" in printed
    assert imports == ["__main__", "__mp_main__", "__mp_main__"]


def entry_for(function, *args):
    """What torch is asked to start."""
    with mock.patch("torch.distributed.launcher.api.launch_agent") as agent:
        launch(function, *args)
    config, entry, sent_args = agent.call_args.args
    return config.start_method, entry is function and all(map(operator.is_, args, sent_args))


def test_from_a_notebook_only_what_plain_pickle_cannot_send_is_taken_over():
    def check():
        import torch

        cells = sys.modules["__main__"] = ModuleType("__main__")
        exec("class Settings: pass\ndef train(): pass", vars(cells))
        model, spawn = torch.nn.Linear(1, 1), multiprocessing.get_context("spawn")
        assert entry_for(print, model, spawn.Queue(), spawn.Pipe(), {}.keys(), "a".upper) == ("spawn", True)
        assert not model.weight.is_shared()
        for launched in [(cells.train,), (print, cells.Settings()), (print, [lambda: 0])]:
            assert entry_for(*launched) == ("spawn", False)

    on_two_gpus(SPAWNS).call(check)


@pytest.mark.parametrize("reason", ["a lock", "shared memory", "ACCELERATE_USE_CPU=true", "HIP_VISIBLE_DEVICES=-1"])
def test_ranks_that_may_keep_to_the_cpu_are_forked_as_on_stock(reason):
    def check():
        import numpy

        fake_started_hip()
        os.environ.update([reason.split("=")] if "=" in reason else [])
        unsendable = {"a lock": threading.Lock(), "shared memory": numpy.frombuffer(mmap.mmap(-1, 8))}
        return entry_for(print, unsendable.get(reason))

    assert on_two_gpus(FORKS).call(check) == ("fork", True)


def test_ranks_that_are_spawned_in_place_of_a_fork_have_torchs_settings_and_write_to_shared_arrays():
    def check():
        import numpy
        import torch

        def work(mapped, raw):
            rank = int(os.environ["RANK"])
            mapped[rank] = raw[rank] = torch.get_default_dtype() == torch.float64 and torch.backends.cudnn.benchmark

        fake_started_hip()
        torch.set_default_dtype(torch.float64)
        torch.backends.cudnn.benchmark = True
        mapped = numpy.memmap("scores", "int32", "w+", shape=(2, 2))
        raw = numpy.ctypeslib.as_array(multiprocessing.RawArray("i", 3))
        launch(work, mapped[:, 1], raw[1:])
        return mapped.tolist(), raw.tolist()

    python = on_two_gpus(FORKS)
    assert python.call(check) == ([[0, 1], [0, 1]], [0, 1, 1])
    assert "spawned and not forked" in python.output


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def train(): ...\nif __name__ == '__main__':\n  ask()", {"train"}),
        ("def train(): ...\ndef main():\n  if '__main__' == __name__:\n    ask()\nmain()", {"train"}),
        ("if __name__ == '__main__':\n  def train(): ...\n  ask()", set()),
        ("def train(): ...\nif __name__ == '__main__':\n  train = train\n  ask()", {"train"}),
        ("def train(): ...\nis_main = __name__ == '__main__'\nif is_main:\n  ask()", {"train"}),
        ("def train():\n  if __name__ != '__main__':\n    return\n  ask()\ntrain()", {"train"}),
        ("import multiprocessing as train\nif train.parent_process():\n  ask()\nelse:\n  ask()", {"train"}),
        ("import os as train\nif 'LAUNCHED' not in train.environ:\n  ask()", {"train"}),
        ("import logging\nclass train: log = logging.getLogger(__name__)\nask()", None),
        ("def train(): ...\nif train:\n  ask()", None),
    ],
)
def test_finds_the_functions_that_a_rank_can_import(source, expected):
    def check():
        import runpy

        from hf_rocm_patches.patches.accelerate.notebook_spawn.main_script import names_defined_on_import

        answers = []
        Path("job.py").write_text(source)
        runpy.run_path("job.py", {"ask": lambda: answers.append(names_defined_on_import())}, "__main__")
        return answers[0] and answers[0] & {"train"}

    assert on_two_gpus(SPAWNS).call(check) == expected


def sent(*args):
    from hf_rocm_patches.patches.accelerate.notebook_spawn.packing import pack, unpack

    return unpack(pack(print, args, ()))[1]


def test_tensors_arrive_as_copies_that_keep_their_kind_and_their_views():
    def check():
        import torch

        base = torch.arange(6.0)
        weight = torch.nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
        weight.note = "kept"
        others = [torch.eye(2).to_sparse(), torch.empty(0), torch.tensor([True]), torch.tensor(1j), base[::2]]
        whole, view, parameter, meta, copies = sent(base, base[2:], weight, torch.empty(3, device="meta"), others)

        torch.testing.assert_close([parameter, *copies], [weight, *others], rtol=0, atol=0)
        assert (type(parameter), parameter.requires_grad, parameter.note) == (torch.nn.Parameter, True, "kept")
        assert meta.is_meta
        view.zero_()
        assert whole.tolist() == [0, 1, 0, 0, 0, 0]
        assert base.tolist() == [0, 1, 2, 3, 4, 5]
        assert whole.resize_(100).shape == (100,)

    on_two_gpus(SPAWNS).call(check)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mapped_file_is_written_only_where_it_was_mapped_as_shared(shared):
    def check():
        import torch

        Path("data").write_bytes(b"\1\2")
        mapped = torch.from_file("data", shared=shared, size=2, dtype=torch.uint8)
        [received] = sent(mapped)
        received += 1
        return mapped.tolist(), received.tolist()

    assert on_two_gpus(SPAWNS).call(check) == ([2, 3] if shared else [1, 2], [2, 3])
