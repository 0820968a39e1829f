"""The patches of MIOpen's variables. tests/rocm/test_miopen.py has them on the real library."""

import json
import logging
import os
import stat
import tempfile
from pathlib import Path

import pytest

from hf_rocm_patches.engine import log, take_back
from hf_rocm_patches.hardware import miopen, storage
from hf_rocm_patches.hardware.miopen import KERNEL_CACHE, UNDER_HOME, USER_DB
from hf_rocm_patches.hardware.storage import MOUNTS
from hf_rocm_patches.patches.torch.miopen_cache import PATCH, move_unusable_folders
from hf_rocm_patches.patches.torch.miopen_cache_network import move_networked_folders
from hf_rocm_patches.patches.torch.miopen_find_fast import PATCH as FIND_FAST
from tests.support.interpreters import run_python
from tests.support.machines import sysroot, write_files, write_torch

__all__ = ["sysroot"]
PRIVATE = f"hf-rocm-miopen-{os.geteuid()}"


@pytest.fixture
def machine(tmp_path, sysroot, monkeypatch, caplog):
    """A folder with a home, a temporary folder and a second local one."""
    for name in ("home", "tmp", "other"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if name not in UNDER_HOME})
    os.environ.update(HOME=str(tmp_path / "home"), TMPDIR=str(tmp_path / "tmp"))
    monkeypatch.setattr(storage, "_TEMPORARY", (str(tmp_path / "other"),))
    monkeypatch.setattr(log, "_said", set())
    caplog.set_level(logging.INFO, "hf_rocm_patches")
    return tmp_path


def block(path):
    """With a file, in which not even root can make a folder."""
    path.write_text("")


def moved():
    return {variable: Path(os.environ[variable]).parent for variable in UNDER_HOME if os.environ.get(variable)}


def both_in(parent):
    return dict.fromkeys(UNDER_HOME, parent / PRIVATE)


def files_in(machine):
    return [path for name in ("home", "tmp", "other") for path in (machine / name).rglob("*")]


@pytest.mark.parametrize("home", ["home", "home/not yet made", "", "/"])
def test_where_miopen_can_write_nothing_happens(machine, caplog, home):
    os.environ["HOME"] = str(machine / home) if home.startswith("home") else home
    move_unusable_folders()
    move_networked_folders()
    assert (moved(), files_in(machine), caplog.messages, PATCH.could_act()) == ({}, [], [], False)


@pytest.mark.parametrize("home", [os.devnull, "/proc/nobody", "read-only"])
def test_an_unwritable_home_gets_private_folders_that_exist(machine, caplog, monkeypatch, home):
    if home == "read-only":
        monkeypatch.setattr(os, "access", lambda path, _: Path(path) != machine / "home")
    else:
        os.environ["HOME"] = home
    os.environ[USER_DB] = ""  # To MIOpen that is unset.
    assert PATCH.could_act() and files_in(machine) == []
    move_unusable_folders()
    assert moved() == both_in(machine / "tmp")
    assert [stat.filemode(path.lstat().st_mode) for path in files_in(machine)] == ["drwx------"] * 3
    [message] = caplog.messages
    assert all(f"{variable}={os.environ[variable]}" in message for variable in UNDER_HOME)


def test_the_folder_that_works_keeps_its_tuned_kernels(machine):
    block(machine / "home/.cache")
    move_unusable_folders()
    assert list(moved()) == [KERNEL_CACHE]


@pytest.mark.parametrize("variable", UNDER_HOME)
def test_a_variable_that_the_user_has_set_stays_and_the_other_folder_still_moves(machine, sysroot, variable):
    sysroot.write({MOUNTS: "dev /dev gpfs rw 0 0"})
    os.environ.update({"HOME": os.devnull, variable: "/mine/db"})
    move_unusable_folders()
    move_networked_folders()
    assert moved() == both_in(machine / "tmp") | {variable: Path("/mine")}


@pytest.mark.parametrize("kind", ["link", "dangling link", "file", "open to others", "link inside", "network"])
def test_a_folder_that_is_not_private_and_local_is_not_taken(machine, sysroot, kind):
    taken, elsewhere = machine / "tmp" / PRIVATE, machine / "elsewhere"
    elsewhere.mkdir(0o700)
    if kind.endswith("link"):
        taken.symlink_to(elsewhere if kind == "link" else elsewhere / "missing")
    elif kind == "file":
        block(taken)
    elif kind == "network":
        sysroot.write({MOUNTS: f"scratch {machine}/tmp lustre rw 0 0"})
    else:
        taken.mkdir(0o700)
        (taken / "db").symlink_to(elsewhere) if kind == "link inside" else taken.chmod(0o777)
    os.environ["HOME"] = os.devnull
    move_unusable_folders()
    assert moved() == both_in(machine / "other") and list(elsewhere.iterdir()) == []


def test_someone_elses_folder_is_never_taken_and_that_is_said(machine, monkeypatch, caplog):
    someone = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: someone)  # Every folder that exists or is made is now another's.
    os.environ["HOME"] = os.devnull
    move_unusable_folders()
    assert moved() == {} and "no private local folder" in caplog.text


def test_tuning_results_are_taken_along_once_and_never_from_the_temporary_folder(machine, monkeypatch):
    name = "gfx90a68.HIP.3_5_1_.ufdb.txt"
    for parent in ("home", "tmp"):
        write_files(machine / parent / UNDER_HOME[USER_DB], {name: parent})
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith(f"miopen/{name}"))
    found = []
    for home, tuned in (("/", None), (str(machine / "home"), "since"), (str(machine / "home"), None)):
        take_back()
        os.environ["HOME"] = home
        move_unusable_folders()
        found.append([path.read_text() for path in Path(os.environ[USER_DB]).iterdir()])
        if tuned:
            Path(os.environ[USER_DB], name).write_text(tuned)
    assert found == [[], ["home"], ["since"]]


@pytest.mark.parametrize(
    ("place", "entry", "expected"),
    [
        ("tmp", "gfx1100_14.HIP.3_5_1_.ufdb.txt", [USER_DB]),
        ("tmp", "gfx1100_14.ukdb", [KERNEL_CACHE]),
        ("tmp", "gfx-notes.txt", []),
        ("home", ".cache/miopen/3.5.1./gfx1100_14.ukdb", []),
    ],
)
def test_with_the_home_on_nfs_another_users_files_are_avoided(machine, sysroot, monkeypatch, place, entry, expected):
    sysroot.write({MOUNTS: f"server {machine}/home nfs rw 0 0"})
    write_files(machine / place, {entry: ""})
    assert not PATCH.could_act()
    monkeypatch.setattr(miopen, "_is_own", lambda _: False)
    move_unusable_folders()
    assert list(moved()) == expected


@pytest.mark.parametrize("variables", [{}, {"TMPDIR": ""}, {"TMPDIR": "/mine"}, {"TMP": "/mine"}])
def test_tmpdir_is_set_only_in_place_of_an_unwritable_tmp(machine, monkeypatch, variables):
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", tempfile._candidate_tempdir_list)
    del os.environ["TMPDIR"]
    os.environ.update(variables)
    move_unusable_folders()
    assert os.environ.get("TMPDIR") == variables.get("TMPDIR")
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != Path("/tmp"))
    move_unusable_folders()
    ours = variables.get("TMPDIR") if any(variables.values()) else str(machine / "other" / PRIVATE / "tmp")
    assert (os.environ.get("TMPDIR"), moved()) == (ours, {})


@pytest.mark.parametrize("is_set_later", [False, True])
def test_pythons_temporary_folder_is_stocks(machine, monkeypatch, is_set_later):
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", tempfile._candidate_tempdir_list)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(os, "access", lambda path, _: Path(path) != Path("/tmp"))
    del os.environ["TMPDIR"]
    move_unusable_folders()
    assert PRIVATE in os.environ["TMPDIR"]
    if is_set_later:
        os.environ["TMPDIR"] = str(machine / "tmp")
    assert tempfile.gettempdir() == (str(machine / "tmp") if is_set_later else "/tmp")


def test_a_link_that_leads_nowhere_is_no_folder(machine):
    (machine / "home/.cache").symlink_to(machine / "not mounted")
    move_unusable_folders()
    assert list(moved()) == [KERNEL_CACHE]


def test_a_cache_that_is_turned_off_needs_no_folder(machine):
    block(machine / "home/.cache")
    os.environ["MIOPEN_DISABLE_CACHE"] = "1"
    assert not PATCH.could_act()


@pytest.mark.parametrize("variables", [{}, {"MIOPEN_FIND_MODE": "1"}, {"MIOPEN_FIND_ENFORCE": "SEARCH"}])
def test_fast_find_yields_to_the_user_and_is_undone(machine, variables):
    os.environ.update(variables)
    before = dict(os.environ)
    FIND_FAST.on_import()
    assert os.environ.get("MIOPEN_FIND_MODE") == (variables.get("MIOPEN_FIND_MODE") if variables else "FAST")
    FIND_FAST.on_revert()
    assert os.environ == before


@pytest.mark.parametrize("kind", ["nfs4", "lustre", "gpfs"])
def test_a_home_on_a_network_moves_only_on_request(machine, sysroot, kind):
    (machine / "link").symlink_to(machine / "home")
    os.environ["HOME"] = str(machine / "link")
    sysroot.write({MOUNTS: f"root / ext4 rw 0 0\nserver {machine}/home {kind} rw 0 0"})
    move_unusable_folders()
    assert moved() == {}
    move_networked_folders()
    assert moved() == both_in(machine / "tmp")


@pytest.mark.parametrize(("kind", "is_moved"), [("nfs4", True), ("gpfs", False), ("ext4", False)])
def test_miopens_own_way_out_of_a_network_may_be_unwritable(machine, sysroot, kind, is_moved):
    sysroot.write({MOUNTS: f"server {machine}/home {kind} rw 0 0"})
    block(machine / "tmp/.config")
    move_unusable_folders()
    assert list(moved()) == [USER_DB] * is_moved


@pytest.mark.parametrize(
    ("hip", "release", "variables", "states"),
    [
        ("6.4.0", "2.9.1", {}, ["active", "disabled"]),
        ("7.15.0", "2.99.0", {}, ["active", "disabled"]),
        ("6.4.0", "2.9.1", {"HF_ROCM_PATCHES_ENABLE": "miopen-cache-network"}, ["active", "active"]),
        ("6.4.0", "2.9.1", {"HF_ROCM_PATCHES_DISABLE": "miopen-cache"}, ["disabled", "disabled"]),
        ("7.15.0", "3.0.0", {}, ["untested", "disabled"]),
        (None, "2.9.1", {}, ["not-needed", "not-needed"]),
    ],
)
def test_importing_torch_is_all_it_takes(tmp_path, hip, release, variables, states):
    site = write_torch(tmp_path / "site", release, hip=hip)
    (site / "torch/__init__.py").write_text("from torch import version")
    (site / f"torch-{release}.dist-info").mkdir()
    (site / f"torch-{release}.dist-info/METADATA").write_text(f"Name: torch\nVersion: {release}\n")
    code = f"""
        import json, os, torch
        folder = os.environ.get({USER_DB!r})
        import hf_rocm_patches
        print(json.dumps([folder, [it.state for it in hf_rocm_patches.status() if it.id.startswith("miopen-cache")]]))
    """
    result = run_python(code, path=[site], HOME=os.devnull, TMPDIR=tmp_path, **dict.fromkeys(UNDER_HOME), **variables)
    assert json.loads(result.stdout) == [str(tmp_path / PRIVATE / "db") if states[0] == "active" else None, states]
    assert result.stderr.count("MIOpen cannot write") == (states[0] == "active")
