"""The rig does what the other tests here rely on."""

from tools.vgpu.rig import Container


def test_a_child_of_a_job_has_the_gpus_and_the_patches(rig_with):
    job = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", '''
        import sys
        from hf_rocm_patches import hardware
        from tools.vgpu import hip
        print("hf_rocm_patches._boot" in sys.modules, hardware.is_rocm_available())
        print(hardware.hip_has_started(), [arch for arch, _ in hip.devices()], hardware.hip_has_started())
        '''])
    """
    assert rig_with("gfx90a", "gfx1201").python(job) == (0, "True True\nFalse ['gfx90a', 'gfx1201'] True\n")


def test_memory_is_copied_and_a_kernel_is_dispatched(rig_with):
    job = """
        import ctypes, os
        from tools.vgpu import hip
        for size in (64, 1 << 20):
            sent, memory, received = os.urandom(size), hip.malloc(8 << 30), ctypes.create_string_buffer(size)
            hip.call("hipMemcpy", memory, sent, ctypes.c_size_t(size), 1)
            hip.call("hipMemcpy", received, memory, ctypes.c_size_t(size), 2)
            assert received.raw == sent
        hip.launch()
    """
    status, output = rig_with("gfx1100").python(job, VGPU_LOG="1")
    assert status == 0 and "grid=64 block=64 add_one" in output, output


def test_a_container_has_its_own_tmp_and_obeys_its_mounts(debian_rig_with):
    rig = debian_rig_with("gfx1100")
    job = "id -u; touch /tmp/written; touch ~/refused"
    status, output = rig.run(["sh", "-c", job], container=Container(user=1002, read_only=[rig.home]))
    assert status and output.startswith("1002\n") and "Read-only file system" in output
    assert (rig.tmp / "written").exists()
