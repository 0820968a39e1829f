"""The threads that upload rank 0's tensors. They run on real streams where there is a GPU, else on faked ones."""

import os

import pytest

from tests.support.fsdp2 import NEW, on_ranks, python_with


def sources():
    """Small and large, in every layout and with casts. Most do not divide evenly among the ranks."""
    import torch

    torch.manual_seed(0)
    tensors = {f"expert{number}": torch.randn(24, 16 + number).bfloat16() for number in range(30)}
    tensors |= {
        f"even_expert{number}": torch.randn(12, 20).to([torch.bfloat16, torch.float32][number // 10])
        for number in range(20)
    }
    for name, rows in (("small", 21), ("even", 128), ("large", 301)):
        tensors |= {
            name: torch.randn(rows, 70).bfloat16(),
            f"{name}_cast": torch.randn(rows, 70),
            f"{name}_transposed": torch.randn(70, rows).bfloat16().T,
            f"{name}_strided": torch.randn(rows, 140, dtype=torch.float64)[:, ::2],
            f"{name}_expanded": torch.randn(70).bfloat16().expand(rows, 70),
        }
    return tensors | {"long_rows": torch.randn(4, 3, 6000), "bias": torch.randn(5), "buffer": torch.randn(90, 90)}


def load_and_compare(checkpoint=None, *, replicas=1, cpu_offload=False):
    import torch
    from accelerate.utils import fsdp2_load_full_state_dict
    from torch.distributed.fsdp import fully_shard

    from tests.support.fsdp2_checks import accelerator_for

    accelerator, wanted, model = accelerator_for(), sources(), torch.nn.Module()
    for name, source in wanted.items():
        blank = torch.empty(source.shape, dtype=torch.bfloat16, device="meta")
        setattr(model, name, torch.nn.Buffer(blank) if name == "buffer" else torch.nn.Parameter(blank))
    parts = torch.distributed.get_world_size() // replicas
    mesh = torch.distributed.init_device_mesh(accelerator.device.type, (replicas, parts), mesh_dim_names=("r", "s"))
    fully_shard(model, mesh=mesh if replicas > 1 else mesh["s"])
    fsdp2_load_full_state_dict(accelerator, model, checkpoint or wanted, cpu_offload=cpu_offload)
    for name, parameter in model.named_parameters():
        own = wanted[name].bfloat16().chunk(parts)[mesh["s"].get_local_rank() :][:1]
        assert torch.equal(parameter.to_local().cpu(), own[0]) if own else not parameter.to_local().numel(), name
        assert parameter.device.type == ("cpu" if cpu_offload else accelerator.device.type)
    assert torch.equal(model.buffer.cpu(), wanted["buffer"].bfloat16())


def assert_nothing_is_left(uploads):
    assert not any(thread.is_alive() for thread in uploads.threads)
    assert uploads.released_with == [0]


@pytest.mark.parametrize(
    ("ranks", "options"),
    [(1, {}), (2, {}), (4, {}), (4, {"replicas": 2}), (1, {"cpu_offload": True}), (2, {"cpu_offload": True})],
    ids=str,
)
def test_every_bit_arrives_however_late_the_streams_are(ranks, options):
    def on_rank(rank):
        from tests.support.fsdp2_streams import CHUNK_BYTES, Uploads

        uploads = Uploads(cpus=4)
        load_and_compare(**options)
        if rank == 0:
            assert 1 < len(uploads.threads) <= 4
            assert uploads.most_pinned == len(uploads.threads) * CHUNK_BYTES
            assert_nothing_is_left(uploads)
        else:
            assert not uploads.most_pinned

    on_ranks(python_with(NEW), ranks, on_rank)


def test_inference_mode_is_no_obstacle():
    def on_rank(_):
        import torch

        from hf_rocm_patches.patches._staging.copies import Copy
        from hf_rocm_patches.patches.accelerate._fsdp2.staging import Stager
        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_streams import Uploads

        uploads, device = Uploads(), accelerator_for().device
        with torch.inference_mode():
            stager, target = Stager(device, 99), torch.zeros(99, device=device)
            stager.start([Copy(target, [torch.ones(99)])])
            stager.close()
        stager.raise_error()
        assert uploads.threads
        assert target.tolist() == [1] * 99

    on_ranks(python_with(NEW), 1, on_rank)


@pytest.mark.parametrize("refuse_pin", [0, 1])
def test_without_pinned_memory_it_uses_ordinary_buffers(refuse_pin):
    def on_rank(rank):
        from tests.support.fsdp2_streams import CHUNK_BYTES, Uploads

        uploads = Uploads(refuse_pin=refuse_pin)
        load_and_compare()
        if rank == 0:
            assert len(uploads.threads) > 1 and uploads.most_pinned == refuse_pin * CHUNK_BYTES
            assert_nothing_is_left(uploads)

    on_ranks(python_with(NEW), 2, on_rank)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("threads", [True, False])
def test_an_upcast_keeps_every_bit_as_the_hosts_does(dtype, threads):
    def on_rank(rank):
        import torch
        from accelerate.utils import fsdp2_load_full_state_dict
        from torch.distributed.fsdp import fully_shard

        from tests.support.fsdp2_checks import accelerator_for
        from tests.support.fsdp2_streams import Uploads

        uploads = Uploads() if threads else None
        patterns = torch.arange(1 << 16).to(torch.int16).view(getattr(torch, dtype)).view(-1, 64)
        wanted = {"whole": patterns} | {f"part{n}": part for n, part in enumerate(patterns.split(8))}
        accelerator, model = accelerator_for(), torch.nn.Module()
        for name, source in wanted.items():
            setattr(model, name, torch.nn.Parameter(torch.empty(source.shape, device="meta")))
        fsdp2_load_full_state_dict(accelerator, fully_shard(model), wanted)
        for name, parameter in model.named_parameters():
            own = wanted[name].float().chunk(2)[rank]
            assert torch.equal(parameter.to_local().cpu().view(torch.int32), own.view(torch.int32)), name
        assert rank or not threads or uploads.threads

    on_ranks(python_with(NEW), 2, on_rank)


def test_an_error_in_a_thread_raises_on_every_rank():
    def on_rank(rank):
        from tests.support.fsdp2_streams import Uploads

        uploads = Uploads(fail_copy=20)
        with pytest.raises(RuntimeError, match="on rank 0, OSError: the link is down"):
            load_and_compare()
        if rank == 0:
            assert_nothing_is_left(uploads)
        load_and_compare()  # The ranks are still in step.

    on_ranks(python_with(NEW), 3, on_rank)


@pytest.mark.parametrize("key", ["expert7", "large"])
def test_a_source_that_cannot_be_read_raises_on_every_rank(key):
    def on_rank(_):
        class Vanishing(dict):
            """Planning reads a key once, and sending again."""

            reads = 0

            def __getitem__(self, name):
                self.reads += name == key
                if name == key and self.reads > 1:
                    raise OSError("the file is gone")
                return super().__getitem__(name)

        with pytest.raises(RuntimeError, match="on rank 0, OSError: the file is gone"):
            load_and_compare(Vanishing(sources()))
        load_and_compare()

    on_ranks(python_with(NEW), 2, on_rank)


@pytest.mark.parametrize(
    ("cpus", "variables", "wanted"),
    [
        (1024, {}, 8),
        (16, {"LOCAL_WORLD_SIZE": "4"}, 4),
        (24, {"LOCAL_WORLD_SIZE": "", "OMPI_COMM_WORLD_LOCAL_SIZE": " 8 "}, 3),
        (8, {"LOCAL_WORLD_SIZE": "8"}, 2),
    ],
)
def test_threads_follow_this_ranks_share_of_the_cpus(cpus, variables, wanted):
    def on_rank(_):
        from hf_rocm_patches.patches._staging import cpus as module
        from hf_rocm_patches.patches._staging import upload
        from hf_rocm_patches.patches._staging.copies import CHUNK_BYTES

        module.usable_cpus = lambda: cpus
        os.environ.update(variables)
        assert upload.useful_threads(1 << 40, module.share_of_cpus(1)) == wanted
        assert (wanted + upload.CALLERS_BUFFERS) * CHUNK_BYTES <= 128 << 20
        assert upload.useful_threads(100_000_000, cpus) == 0

    on_ranks(python_with(NEW), 1, on_rank)


def test_a_load_that_casts_reuses_a_few_buffers():
    """Fresh ones, freed between the shards, stay in the heap."""

    def on_rank(_):
        import torch

        from hf_rocm_patches.patches.accelerate._fsdp2 import transfer
        from hf_rocm_patches.patches.accelerate._fsdp2.routes import Route

        transfer.CPU_SIZES = transfer.GPU_SIZES = transfer.Sizes(1 << 10, 8 << 10, 64 << 10, buffers=2)
        send, storages, originals = Route.send, {}, sources()

        def watched(route, pieces, own):
            for piece in pieces[1:]:  # Kept, so that no address comes twice.
                storages[piece.untyped_storage().data_ptr()] = piece
            return send(route, pieces, own)

        Route.send = watched
        load_and_compare({name: source.to(torch.float64) for name, source in originals.items()})
        return len(storages)

    assert on_ranks(python_with(NEW), 2, on_rank) == [2, 0]


@pytest.fixture(scope="module")
def gpu():
    from hf_rocm_patches.testing.ranks import real_gpu_count

    if not python_with(NEW).call(real_gpu_count):
        pytest.skip("it needs real streams")


@pytest.mark.usefixtures("gpu")
def test_an_upload_waits_for_earlier_work_on_its_target_and_pinned_memory_goes_back():
    def on_rank(_):
        import torch

        from hf_rocm_patches.patches._staging.copies import Copy
        from hf_rocm_patches.patches.accelerate._fsdp2.staging import Stager
        from tests.support.fsdp2_checks import accelerator_for

        device, source = accelerator_for().device, torch.ones(16 << 20)
        stager, target = Stager(device, 1 << 30), torch.zeros_like(source, device=device)
        stager.start([Copy(target[: 1 << 20], [source[: 1 << 20]])])[0].wait()
        assert 0 < torch.cuda.host_memory_stats()["allocated_bytes.current"] <= 256_000_000
        torch.cuda._sleep(500_000_000)
        target.zero_()
        stager.start([Copy(target, [source])])
        stager.close()
        stager.raise_error()
        assert torch.equal(target.cpu(), source)
        assert torch.cuda.host_memory_stats()["allocated_bytes.current"] == 0

    on_ranks(python_with(NEW), 1, on_rank)
