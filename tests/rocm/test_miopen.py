"""The patches of MIOpen's variables, on the real MIOpen."""

import pytest

from tests.rocm.jobs import convolve, give_away
from tests.rocm.round_trips import another_users_locks
from tools.vgpu.rig import Container

STOCK = {"HF_ROCM_PATCHES_DISABLE": "miopen-cache"}
SHOW = "import os; print('set:', *sorted(name for name in os.environ if name.endswith(('DIR', 'DB_PATH'))))"


@pytest.fixture
def rig(debian_rig_with):
    return debian_rig_with("gfx1100")


def assert_cured(rig, message, variables, side=9, **options):
    stock = convolve(rig, side=side, **options, **STOCK)
    assert stock.status and message in stock.output, stock.output
    status, output = convolve(rig, side=side + 1, then=SHOW, **options)
    assert status == 0 and f"set: {variables}\n" in output, output
    return output


def assert_left_alone(rig, **options):
    status, output = convolve(rig, side=9, then=SHOW, **options)
    assert status == 0 and "set:\n" in output and "hf_rocm_patches:" not in output, output


def test_the_second_user_of_a_node_with_homes_on_nfs(rig):
    rig.mount(rig.home, "nfs")
    assert_left_alone(rig)
    assert_left_alone(rig)  # The first user's own files are no obstacle.
    give_away(*rig.tmp.iterdir())
    (rig.tmp / "hf-rocm-miopen-1001").symlink_to(rig.home)
    output = assert_cured(
        rig,
        "cannot set permissions: Operation not permitted [/tmp/gfx1100_16.HIP.3_5_1_.ufdb.txt]",
        "MIOPEN_CUSTOM_CACHE_DIR MIOPEN_USER_DB_PATH",
        side=10,
        read_only=["/var/tmp"],
        RANK="3",
    )
    assert "rank 3: miopen-cache: MIOpen cannot write to /tmp/gfx1100" in output
    assert list(rig.shm.glob("hf-rocm-miopen-1001/db/*.ufdb.txt"))
    doctor = rig.run(["hf-rocm-patches", "doctor", "--json"], container=Container())
    assert "cannot write to /tmp/gfx1100_16.HIP.3_5_1_.ufdb.txt" in doctor.output


@pytest.mark.parametrize("home", ["read-only", "writable", "unset", "nfs"])
def test_a_read_only_container(rig, home):
    options = {"read_only": ["/tmp", "/var/tmp", *[rig.home] * (home == "read-only")]}
    options |= {"HOME": None} if home == "unset" else {}
    if home == "nfs":
        rig.mount(rig.home, "nfs")
    moved = "MIOPEN_CUSTOM_CACHE_DIR MIOPEN_USER_DB_PATH TMPDIR" if home == "read-only" else "TMPDIR"
    assert_cured(rig, "Read-only file system", moved, **options)


def test_pythons_own_temporary_files_stay_where_stock_has_them_in_children_too(rig):
    show = "import os, tempfile; print('has', tempfile.gettempdir(), 'TMPDIR' in os.environ)"
    children = [f"subprocess.run([sys.executable, '-c', {code!r}])" for code in (show, f"import torch; {show}")]
    then = "\n".join(["libraries.matmul()", show, "import subprocess, sys", *children])
    status, output = convolve(rig, then=then, read_only=["/tmp", "/var/tmp"])
    lines = [line for line in output.splitlines() if line.startswith("has ")]
    assert (status, lines) == (0, [f"has {rig.folder} {is_set}" for is_set in (True, False, True)]), output


@pytest.mark.parametrize(
    ("taken", "message", "moved"),
    [
        (".cache/miopen/3.*", "attempt to write a readonly database", "MIOPEN_CUSTOM_CACHE_DIR"),
        (".config/miopen/*.txt", "cannot set permissions", "MIOPEN_USER_DB_PATH"),
    ],
)
def test_what_another_user_left_in_a_writable_folder(rig, taken, message, moved):
    assert convolve(rig).status == 0
    give_away(*rig.home.glob(taken))
    assert_cured(rig, message, moved)


def test_another_users_locks_with_the_home_on_nfs(rig):
    another_users_locks(rig)
    assert_cured(rig, "for locking", "MIOPEN_USER_DB_PATH")


def test_another_users_database_of_kernels(rig):
    assert convolve(rig).status == 0
    give_away(*rig.home.glob(".cache/miopen/*/*.ukdb"))
    naive = {"MIOPEN_DEBUG_FIND_ONLY_SOLVER": "ConvDirectNaiveConvFwd"}  # A kernel that it does not have yet.
    assert_cured(rig, "attempt to write a readonly database", "MIOPEN_CUSTOM_CACHE_DIR", **naive)


def test_a_job_that_works_keeps_its_folders(rig):
    assert convolve(rig).status == 0
    older = [rig.home / ".cache/miopen/3.2.0.36bb7fd4a", rig.home / ".config/miopen/gfx1100_16.HIP.3_2_0_36bb.ufdb.txt"]
    older[0].mkdir()
    older[1].touch()
    give_away(*older, rig.tmp / "miopen-lockfiles", *rig.home.glob(".config/miopen/*.time"))
    assert_left_alone(rig)
    rig.mount(rig.home, "nfs")
    assert_left_alone(rig, read_only=[rig.home])


def test_a_moved_job_is_not_tuned_again(rig):
    def dispatches(**options):
        return convolve(rig, VGPU_LOG="1", **options).output.count("vgpu: dispatch")

    searching, tuned = dispatches(), dispatches()
    assert dispatches(read_only=[rig.home]) == tuned < searching


def test_fast_find_dispatches_no_trials(rig):
    fast = convolve(rig, VGPU_LOG="1", HF_ROCM_PATCHES_ENABLE="miopen-find-fast")
    stock = convolve(rig, VGPU_LOG="1")
    assert fast.status == stock.status == 0
    assert fast.output.count(" Im2d2Col") == 1 < stock.output.count(" Im2d2Col")


def test_the_opt_in_for_networks_takes_both_folders_off_gpfs(rig):
    rig.mount(rig.home, "gpfs")
    assert convolve(rig, HF_ROCM_PATCHES_ENABLE="miopen-cache-network").status == 0
    assert not list(rig.home.glob("*/miopen")) and len(list(rig.tmp.glob("hf-rocm-miopen-1001/*/gfx*db*"))) >= 2
