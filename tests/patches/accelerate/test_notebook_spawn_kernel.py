"""notebook-spawn in a real Jupyter kernel, with two ranks."""

import pytest

from tests.support.kernels import running_kernel

FIRST_CELL = """
    from hf_rocm_patches.patches.accelerate.notebook_spawn import reproduction as notebook

    notebook.fake_gpus_for_launch()
    notebook.fake_started_hip()

    import dataclasses, enum, functools, inspect, multiprocessing, os, threading
    import numpy, torch
    from accelerate import Accelerator, notebook_launcher

    spawn = multiprocessing.get_context("spawn")

    def launch(function, *args, **options):
        with notebook.loopback_rendezvous() as port:
            notebook_launcher(function, args, num_processes=2, use_port=port, **options)
"""


@pytest.fixture(
    scope="module",
    params=["1.16.0", *(pytest.param(release, marks=pytest.mark.slow) for release in ("1.6.0", "1.13.0", "1.14.0"))],
)
def kernel(request, tmp_path_factory):
    with running_kernel(tmp_path_factory.mktemp("notebook"), f"accelerate=={request.param}") as kernel:
        kernel.run(FIRST_CELL)
        yield kernel


def test_trains_with_what_the_cells_define(kernel):
    kernel.run("""
        class Split(enum.Enum):
            TRAIN = 1

        @dataclasses.dataclass
        class Settings:
            @dataclasses.dataclass
            class Schedule:
                rate: float

            split: Split
            schedule: Schedule

        @dataclasses.dataclass
        class Batch:
            inputs: torch.Tensor

        @functools.cache
        def factorial(number):
            return number * factorial(number - 1) if number else 1

        class Numbers(torch.utils.data.Dataset):
            @functools.cached_property
            def values(self):
                return torch.arange(8.0)[:, None] / factorial(3)

            def __len__(self):
                return 8

            def __getitem__(self, index):
                return self.values[index]

        class Line(torch.nn.Linear):
            pass

        def collate(rows):
            return Batch(torch.stack(rows))

        def fit(model, loader, settings):
            optimizer = torch.optim.SGD(model.parameters(), lr=settings.schedule.rate)
            for batch in loader:
                optimizer.zero_grad()
                (model(batch.inputs) - 2 * batch.inputs).square().mean().backward()
                optimizer.step()
    """)
    cell = kernel.run("""
        def train(dataset, settings):
            accelerator = Accelerator(cpu=True)
            model, draw = Line(1, 1), numpy.random.rand()
            rank = accelerator.process_index
            loader = torch.utils.data.DataLoader(
                dataset, 2, sampler=range(rank, 8, 2), collate_fn=lambda rows: collate(rows), num_workers=1
            )
            fit(accelerator.prepare(model), loader, settings)
            assert "def fit(" in inspect.getsource(fit)
            torch.save((model, settings, collate, draw), f"rank{rank}.pt")
            print(f"rank {rank} of {accelerator.num_processes} is done")
            accelerator.wait_for_everyone()
            return threading.Lock()

        settings = Settings(Split.TRAIN, Settings.Schedule(0.1))
        torch.manual_seed(3)
        numpy.random.seed(4)
        launch(train, Numbers(), settings)

        expected, expected_draw = Line(1, 1), numpy.random.rand()
        fit(expected, torch.utils.data.DataLoader(Numbers(), 4, collate_fn=collate), settings)
        for rank in range(2):
            model, *others = torch.load(f"rank{rank}.pt", weights_only=False)
            assert type(model) is Line and others == [settings, collate, expected_draw]
            torch.testing.assert_close(model.state_dict(), expected.state_dict())
    """)
    assert "rank 0 of 2 is done" in cell.printed
    assert "rank 1 of 2 is done" in cell.printed


def test_a_function_may_change_torchs_settings(kernel):
    """cloudpickle rejects a module that is an instance of a subclass, as this one is."""
    cell = kernel.run("""
        def configure():
            torch.backends.cudnn.benchmark = True
            print("benchmark:", torch._C._get_cudnn_benchmark())

        launch(configure)
    """)
    assert cell.printed.count("benchmark: True") == 2


def test_ranks_share_only_what_was_made_to_be_shared(kernel):
    kernel.run("""
        ordinary, shared = torch.zeros(2), torch.zeros(2).share_memory_()
        lock, barrier, count, flags = spawn.Lock(), spawn.Barrier(2), spawn.Value("i"), spawn.RawArray("i", 2)
        ours, theirs = spawn.Pipe()

        def write(results, objects):
            rank = int(os.environ["RANK"])
            ordinary[rank] = objects["tensor"][rank] = flags[rank] = 1
            with lock:
                count.value += 1
                theirs.send(rank)
            barrier.wait(120)
            results.put((rank, ordinary.tolist(), objects["tensor"].tolist()))

        results = spawn.Queue()
        launch(write, results, {"tensor": shared})

        assert sorted(results.get(timeout=5) for _ in range(2)) == [(0, [1, 0], [1, 1]), (1, [0, 1], [1, 1])]
        assert ordinary.tolist() == [0, 0] and not ordinary.is_shared()
        assert (shared.tolist(), list(flags), count.value) == ([1, 1], [1, 1], 2)
        assert {ours.recv(), ours.recv()} == {0, 1}
    """)


def test_a_queue_reaches_restarted_ranks(kernel):
    kernel.run("""
        def fail_once(attempts):
            if os.environ["RANK"] == "0":
                earlier = attempts.get(timeout=120)
                attempts.put(earlier + 1)
                if not earlier:
                    raise RuntimeError("not yet")

        attempts = spawn.Queue()
        attempts.put(0)
        launch(fail_once, attempts, max_restarts=1)
        assert attempts.get(timeout=5) == 2
    """)


def test_an_exception_and_the_prints_of_a_killed_rank_reach_the_notebook(kernel):
    cell = kernel.run(
        """
        def fail(has_printed):
            if os.environ["RANK"] == "0":
                print("rank", 0, "is waiting")
                has_printed.set()
                threading.Event().wait()
            has_printed.wait(120)
            raise KeyError("no such " + "column")

        launch(fail, spawn.Event())
        """,
        may_fail=True,
    )
    assert "rank 0 is waiting" in cell.printed
    assert cell.error.startswith("ChildFailedError")
    assert "fail FAILED" in cell.error
    assert "KeyError: 'no such column'" in cell.error
    assert 'raise KeyError("no such " + "column")' in cell.error


@pytest.mark.parametrize("kernel", ["1.16.0"], indirect=True)  # Where accelerate forks, these are still forked.
@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("guard = threading.Lock()\nlaunch(lambda: [guard for _ in 'a'])", "`guard` (a _thread.lock)"),
        ("launch(print, 1, {'rows': (n for n in 'a')})", "`args[1]['rows']` (a generator)"),
        ("launch(functools.partial(print, file=threading.Lock()))", "`function.keywords['file']`"),
        ("@torch.compile(backend='eager')\ndef step(): ...\nlaunch(lambda: step())", "`step"),
        ("launch((lambda held: lambda: held)(threading.Lock()))", "`held`"),
        ("class Job:\n  log = open('log', 'w')\nlaunch(print, Job())", "`Job.log` (a _io.TextIOWrapper)"),
        ("class Job: pass\njob = Job()\njob.guard = threading.Lock()\nlaunch(lambda: job)", "`job.guard`"),
        ("class Job:\n  def __getstate__(self): return threading.Lock()\nlaunch(print, Job())", "a _thread.lock"),
    ],
)
def test_names_what_cannot_be_sent(kernel, source, named):
    assert kernel.run(source, may_fail=True).error.startswith(f"PicklingError: notebook_launcher cannot send {named}")
