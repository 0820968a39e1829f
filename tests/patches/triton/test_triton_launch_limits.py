import pytest

import hf_rocm_patches
from hf_rocm_patches.patches.triton import _reproduction as driver
from tests.support.triton_jobs import start

ID = "triton-launch-limits"


def buffer(dtype="float16"):
    import torch

    return torch.zeros(1 << 16, dtype=getattr(torch, dtype))


def multiply(kernel, **options):
    """Each stage beyond the first takes SIDE * STEP * 4 bytes of shared memory."""
    return kernel[(1,)](buffer(), buffer(), buffer(), 1024, SIDE=64, PRECISION="ieee", **options)


def tuned(kernel, configs, **options):
    """The launch with the fewest warps counts as the fastest."""
    import triton

    def bench(launch, quantiles):
        launch()
        return [driver.launches[-1].warps] * len(quantiles)

    return triton.autotune([triton.Config(*config) for config in configs], key=[], do_bench=bench, **options)(kernel)


@pytest.mark.parametrize(
    ("gpu", "asked", "given", "said"),
    [
        ("gfx942", 32, 16, ["WARNING"]),
        ("gfx942", 16, 16, []),
        ("gfx1100", 32, 32, []),
        ("gfx1100", 64, 32, ["WARNING"]),
    ],
)
def test_only_a_refused_launch_gets_fewer_warps_and_it_compiles_once(python, gpu, asked, given, said):
    def launch():
        import triton

        kernels, said = start(gpu, ID)
        kernels.add_one[(1,)](buffer(), SIZE=4096, num_warps=asked)
        triton.compile = None
        kernels.add_one[(1,)](buffer(), SIZE=4096, num_warps=asked)
        return [launch.warps for launch in driver.launches], said()

    assert python.call(launch) == ([given, given], said)


def test_it_keeps_as_many_stages_as_fit(python):
    def check():
        from triton.runtime.errors import OutOfResources

        from tests.support.triton_kernels import product_with_its_own_stages

        kernels, said = start("gfx942", ID)
        assert multiply(kernels.product, STEP=128, num_stages=5).metadata.shared == 64 << 10
        assert driver.launches == [(4, 3)] and said() == ["WARNING"]
        assert product_with_its_own_stages[(1,)](buffer(), buffer(), buffer(), 1024).metadata.shared == 64 << 10
        hf_rocm_patches.revert(ID)
        with pytest.raises(OutOfResources, match="shared memory"):
            multiply(kernels.product, STEP=128, num_stages=4)

    python.call(check)


def test_the_program_stays_the_same_and_one_that_can_see_its_threads_stays_refused(python):
    def check():
        from triton.runtime.errors import OutOfResources

        from tests.support.triton_kernels import one_for_each_warp, with_assembly

        start("gfx942", ID)
        kernel = one_for_each_warp[(1,)](buffer(), num_warps=32)
        assert kernel.metadata.num_warps == 16 and "tt.make_range {end = 32" in kernel.asm["ttgir"]
        for _ in range(2):
            with pytest.raises(OutOfResources, match="threads, Required: 2048, Hardware limit: 1024"):
                with_assembly[(1,)](buffer("int32"), num_warps=32)
        assert len(driver.launches) == 1

    python.call(check)


def test_a_program_that_asks_whether_a_kernel_fits_is_told_the_truth(python):
    def check():
        from triton.runtime.errors import OutOfResources

        kernels, said = start("gfx942", ID)
        kernel = kernels.add_one.warmup(buffer(), SIZE=4096, num_warps=32, grid=(1,))
        with pytest.raises(OutOfResources):
            kernel._init_handles()
        assert kernel.metadata.num_warps == 32 and said() == []

    python.call(check)


def test_tritons_autotuner_chooses_among_what_fits(python):
    def check():
        kernels, said = start("gfx942", ID)
        tuner = tuned(kernels.product, [({"STEP": 128}, 2, 4), ({"STEP": 64}, 32, 2), ({"STEP": 32}, 4, 2)])
        multiply(tuner)
        assert tuner.best_config.kwargs == {"STEP": 32} and set(driver.launches) == {(4, 2)} and said() == []

    python.call(check)


@pytest.mark.parametrize("cache_results", [False, True])
@pytest.mark.parametrize(("first_step", "chosen_step"), [(128, 128), (1024, 64)], ids=["shrinks", "hopeless"])
def test_where_no_configuration_fits_one_is_shrunk(python, first_step, chosen_step, cache_results):
    def check():
        kernels, _ = start("gfx942", ID)
        configs = [({"STEP": first_step}, 16, 4 if first_step == 128 else 1), ({"STEP": 64}, 32, 2)]
        tuner = tuned(kernels.product, configs, cache_results=cache_results)
        for _ in range(2):
            multiply(tuner)
        assert tuner.best_config.kwargs == {"STEP": chosen_step} and driver.launches[-1].warps == 16
        assert tuner.cache_results is cache_results

    python.call(check)


def inductors_launchers(kernel, warps, kind):
    import torch
    import triton
    from torch._inductor.runtime import hints, triton_heuristics

    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = lambda _: 0
    interface = torch._dynamo.device_interface.CudaInterface
    interface.exchange_device = interface.maybe_exchange_device = staticmethod(lambda _: 0)
    torch._inductor.runtime.triton_helpers.set_driver_to_gpu = lambda: None
    device = hints.DeviceProperties(type="hip", index=0, multi_processor_count=104, cc="gfx942", warp_size=64)
    signature = {"values": "*fp16", "SIZE": "constexpr"}
    tuner = triton_heuristics.CachingAutotuner(
        kernel,
        {"signature": signature, "device": device, "constants": {}, "configs": [{}]},
        [triton.Config({"SIZE": 4096}, num_warps=count, num_stages=1) for count in warps],
        save_cache_hook=None,
        mutated_arg_names=[],
        optimize_mem=False,
        heuristic_type=hints.HeuristicType[kind],
        inductor_meta={"grid_type": "Grid1D"},
    )
    tuner.precompile()
    loaded = [result.kernel for result in tuner.compile_results if result.kernel.function]
    return [
        (launcher.config.num_warps, it.metadata.num_warps) for launcher, it in zip(tuner.launchers, loaded, strict=True)
    ]


def test_inductor_chooses_among_what_fits_and_only_a_users_kernel_is_ever_shrunk(python):
    def check():
        import torch

        kernels, said = start("gfx942", ID)
        torch._inductor.config.use_static_triton_launcher = torch._inductor.config.use_static_cuda_launcher = False
        assert inductors_launchers(kernels.add_one, [32, 8], "USER_AUTOTUNE") == [(8, 8)]
        with pytest.raises(RuntimeError, match="No valid triton configs"):  # One choice of several, at a higher level.
            inductors_launchers(kernels.add_one, [32], "TEMPLATE")
        assert said() == []
        assert inductors_launchers(kernels.add_one, [32], "USER_AUTOTUNE") == [(32, 16)]

    python.call(check)
