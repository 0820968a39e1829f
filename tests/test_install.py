"""Installing the package as users do, into empty virtual environments outside the checkout."""

import json
import socket
import sys
import venv
import zipfile

import pytest

from tests.support.checkout import copy_checkout
from tests.support.interpreters import run_command
from tests.support.toy_site import PLUGIN_HEAD

# The toy library imports a stand-in for torch, so the trigger starts from the .pth file alone.
PRINT_WORK = "from toy.sub.core import work; print(work())"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    checkout = copy_checkout(folder / "checkout")
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run_command([*git, *command])
    run_command([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, checkout])
    return {
        "wheel": [*folder.glob("*.whl")],
        "sdist": [*folder.glob("*.tar.gz")],
        "git": [f"git+{checkout.as_uri()}"],
        "editable": ["-e", checkout],
    }


@pytest.fixture
def python(tmp_path, site):
    site.write("torch.py", "")
    site.write("toy/__init__.py", "import torch")
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv/bin/python"


def installer(name, python, action, *arguments):
    if name == "uv":
        return run_command([sys.executable, "-m", "uv", "pip", action, "--python", python, *arguments])
    options = {"install": ["--no-compile"], "uninstall": ["--yes"]}[action]
    return run_command([sys.executable, "-m", "pip", "--python", python, action, *options, *arguments])


@pytest.mark.parametrize("tool", ["pip", "uv"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git", "editable"])
def test_it_activates_brings_no_torch_and_uninstalls_cleanly(sources, python, site, tool, source):
    installer(tool, python, "install", *sources[source])
    assert run_command([python, "-c", PRINT_WORK], path=[site.folder]).stdout == "fixed(stock)\n"

    status = json.loads(run_command([python.with_name("hf-rocm-patches"), "status", "--json"]).stdout)
    assert status["auto_activation"] and {patch["state"] for patch in status["patches"]} == {"absent"}
    assert not list(python.parents[1].rglob("torch*.dist-info"))

    installer(tool, python, "uninstall", "hf_rocm_patches")
    assert not list(python.parents[1].rglob("*hf?rocm?patches*"))
    result = run_command([python, "-c", PRINT_WORK], path=[site.folder])
    assert (result.stdout, result.stderr) == ("stock\n", "")


def test_the_wheel_holds_only_the_package_and_its_start_up_files(sources):
    names = {name.partition("/")[0] for name in zipfile.ZipFile(*sources["wheel"]).namelist()}
    assert {name for name in names if not name.endswith(".dist-info")} == {
        "hf_rocm_patches",
        "hf_rocm_patches.pth",
        "hf_rocm_patches.start",
    }


def test_the_wheel_explains_patches_and_skips_what_is_not_installed(sources, python):
    installer("uv", python, "install", *sources["wheel"])
    command = python.with_name("hf-rocm-patches")
    assert "Cause" in run_command([command, "explain", "fsdp2-load"]).stdout
    results = json.loads(run_command([command, "verify", "--json"]).stdout)["results"]
    assert {(result["unpatched"], result["patched"]) for result in results} == {("skip", "skip")}
    assert all("pip install" in result["detail"] for result in results)


def test_installed_packages_add_patches_and_a_broken_one_costs_one_warning(sources, python, site, tmp_path):
    for name, source in {
        "vendor": f"{PLUGIN_HEAD}\nPATCH = patch('vendor-fix', {{'toy.sub.core:work': marking('vendor')}})",
        "broken": "import missing_module",
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text(source)
        (tmp_path / name / "pyproject.toml").write_text(
            f'[project]\nname = "{name}"\nversion = "1"\n[project.entry-points.hf_rocm_patches]\nfix = "{name}:PATCH"\n'
        )
    installer("uv", python, "install", *sources["wheel"], tmp_path / "vendor", tmp_path / "broken")
    result = run_command([python, "-c", PRINT_WORK], path=[site.folder])
    [warning] = result.stderr.splitlines()
    assert result.stdout == "fixed(vendor(stock))\n" and "missing_module" in warning


def test_run_activates_a_target_install_in_a_command_and_its_children(sources, python, site, tmp_path):
    installer("uv", python, "install", "--target", tmp_path / "target", *sources["wheel"])
    path = [tmp_path / "target", site.folder]
    with_child = [
        python,
        "-c",
        f"{PRINT_WORK}; import subprocess, sys; subprocess.run([sys.executable, '-c', {PRINT_WORK!r}])",
    ]
    ours = [python, "-m", "hf_rocm_patches"]
    assert run_command(with_child, path=path).stdout == "stock\n" * 2
    assert "off: hf_rocm_patches.pth is in" in run_command([*ours, "status"], path=path).stdout
    assert run_command([*ours, "run", "--", *with_child], path=path).stdout == "fixed(stock)\n" * 2
    assert "activation is on" in run_command([*ours, "run", "--", *ours, "status"], path=path).stdout


SCRIPT = """
import multiprocessing, os, sys

def report():
    from accelerate.utils import fsdp2_load_full_state_dict
    print(f"<rank {os.environ.get('RANK')}: {hasattr(fsdp2_load_full_state_dict, '__wrapped__')}>", flush=True)

if __name__ == "__main__" and sys.argv[1:] == ["spawn"]:
    multiprocessing.get_context("spawn").Process(target=report).start()
elif __name__ == "__main__":
    report()
"""


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate", "spawn"])
def test_activation_reaches_children(tmp_path, launcher):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, ranks = {
        "torchrun": (
            ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", script],
            [0, 1],
        ),
        "accelerate": (["accelerate", "launch", "--cpu", "--num_processes=1", script], [None]),
        "spawn": ([sys.executable, script, "spawn"], [None]),
    }[launcher]
    printed = run_command(command).stdout
    assert all(f"<rank {rank}: True>" in printed for rank in ranks)
