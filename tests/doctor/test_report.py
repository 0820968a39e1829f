import json

import pytest

from hf_rocm_patches.doctor.anonymous import anonymous
from hf_rocm_patches.doctor.probes import ProbeResult
from hf_rocm_patches.doctor.report import report_text
from hf_rocm_patches.problems import Finding, Remedy, Setup
from hf_rocm_patches.problems.common.installing import install_torch
from tests.support.interpreters import run_cli

TOKEN = "hf_" + "a1B2" * 8


@pytest.fixture(autouse=True)
def someone(monkeypatch):
    for name, value in {"USER": "ann", "LOGNAME": "ann", "HOME": "/lustre/p7/asmith"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("socket.gethostname", lambda: "nid0042.uni.example")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/lustre/p7/asmith/.cache:/lustre/p7/asmith", "~/.cache:~"),
        ("/scratch/ann/x /tmp/ANN_db /tmp/asmithcache", "/scratch/<user>/x /tmp/<user>_db /tmp/<user>cache"),
        ("cannot", "cannot"),
        ("/home/bob/lib:/users/eve", "/home/<user>/lib:/users/<user>"),
        (r"at C:\Users\Jo Doe\venv and 'c:\\users\\jo\\x'", r"at ~\venv and '~\\x'"),
        ("/mnt/c/Users/Jo Doe/models", "~/models"),
        ("NID0042:17:17 [0] nid0042.uni.example", "<host>:17:17 [0] <host>"),
        ("to 10.1.2.3:29500.", "to <address>:29500."),
        ("https://bob:p@ss@mirror.corp:8080/simple?sig=1", "https://<host>"),
        ("https://hooks.corp/T01/B02/xyz to a.b+c@uni.example.", "https://<host> to <address>."),
        ("https://bob:pw@github.com/a https://github.com.corp/a", "https://github.com/a https://<host>"),
        (f"{TOKEN}, password=x Bearer y", "<hidden>, password=<hidden> Bearer <hidden>"),
        ("to [fd00:12::1]:29500 at 2001:db8::7.", "to [<address>]:29500 at <address>."),
        ("addr:2001:db8::1:29500", "addr:<address>"),
        *((text, text) for text in ("/opt/cray/libfabric/1.15.2.0/lib", "c10::add 0000:12:00.0 at 20:15:01")),
        *(
            (text, text)
            for text in (
                install_torch(Setup(systems=frozenset(["wsl"]))).in_one_line(),
                "hf_rocm_patches_and_a_long_name",
            )
        ),
    ],
)
def test_what_is_taken_out(text, expected):
    assert anonymous(text) == expected


@pytest.mark.parametrize(
    ("nodes", "node"), [("gn-a01,gn-a17", "gn-a17"), ("gn-a[01-04,17],login3", "gn-a17"), ("gpu[01-04]", "gpu02")]
)
def test_the_job_s_other_nodes_are_taken_out(monkeypatch, nodes, node):
    monkeypatch.setenv("SLURM_JOB_NODELIST", nodes)
    assert anonymous(f"/tmp/{node}/log gfx942") == "/tmp/<host>/log gfx942"


@pytest.mark.parametrize("nodes", ["rocm", "rocm[1-2]", "gfx[1-2]", "a[01-04]", "amd"])
def test_nodes_names_do_not_garble_the_report(monkeypatch, nodes):
    monkeypatch.setenv("SLURM_JOB_NODELIST", nodes)
    text = "hf_rocm_patches amdgpu 8 x gfx90a gfx942 2.10.0a0+rocm6.4"
    assert anonymous(text) == text


def test_a_user_or_host_that_is_named_after_the_software_does_not_garble_the_report(monkeypatch):
    monkeypatch.setenv("USER", "rocm")
    monkeypatch.setattr("socket.gethostname", lambda: "gpu.uni.example")
    assert anonymous("to gpu.uni.example") == "to <host>"
    assert anonymous("2.9.1+rocm6.4 launch-gpu-ids /home/rocm") == "2.9.1+rocm6.4 launch-gpu-ids /home/<user>"


def test_nothing_private_gets_in_by_any_section(sysroot):
    sysroot.make("gfx1032", "gfx1032").export(
        OVERRIDE="10.3.0",
        MIOPEN_USER_DB_PATH="/lustre/p7/asmith/db",
        NCCL_COMM_ID="head-node:1234",
        TORCH_API_KEY="short",
        TORCHINDUCTOR_REDIS_URL="head-node.example:6379",
        FI_CXI_DISABLE_HOST_REGISTER="1",
        HF_TOKEN=TOKEN,
    )
    finding = Finding("warning", "It is /tmp/ann.\n```\n# heading", Remedy("Once.", command="mkdir /lustre/p7/asmith"))
    text = report_text([finding], [ProbeResult("all-reduce", None, "error", f"nid0042 {TOKEN}", "export A=1")])
    assert not [word for word in ("asmith", "/ann", "head-node", "short", TOKEN, "nid0042", "p7") if word in text]
    expected = ("2 x gfx1032 as gfx1030", "MIOPEN_USER_DB_PATH=~/db", "REGISTER=1", "with: export A=1", "````text")
    assert [words for words in expected if words not in text] == []
    assert "\n  mkdir <hidden>\n  Once.\n" in text


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [
        ("AMD_API_KEYS", "k1x9aa77b,z8y7x6w5v4", "z8y7x6w5v4"),
        ("TORCH_S3_ACCESSKEY", "wJalrXUtnFEMI", "wJalrXUtnFEMI"),
        ("NCCL_ALERT", "hooks.corp/services/T0A1B2C3D4", "T0A1B2C3D4"),
        ("GPU_OWNER", "Jo Doe", "Jo Doe"),
        ("HF_ROCM_PATCHES_NOTE", "48151623", "48151623"),
        ("PROJECT_PHRASE", "open sesame", "open sesame"),
    ],
)
def test_a_variable_that_is_not_known_to_be_harmless_is_only_named(sysroot, name, value, quoted):
    sysroot.make("gfx942").export(
        **{name: value}, NCCL_DEBUG="INFO", ROCM_IMAGE_GPU="gfx942", SLURM_JOB_NAME="training"
    )
    finding = Finding("warning", f"Bad '{quoted}'.", Remedy(command=f"cp {quoted}"))
    text = report_text([finding], [ProbeResult("training", 0, "error", f"KeyError: {quoted} on gfx942")])
    assert quoted not in text and (name in text) == (name != "PROJECT_PHRASE")
    assert "NCCL_DEBUG=INFO" in text and "GPU 0: training: error: KeyError: <hidden> on gfx942" in text


def test_the_command_writes_it_beside_its_json(sysroot, wheels, tmp_path):
    sysroot.make("gfx1151")
    wheels.torch(kernels=["gfx1100"]).add("torchvision", "0.24.1+rocm6.4")
    options = {"path": [wheels.folder], "HF_ROCM_PATCHES_SYSROOT": sysroot.root, "NCCL_DEBUG": "\x1b\udcff"}
    result = run_cli("doctor", "--json", "--report", tmp_path / "report.md", check=False, **options)
    assert (json.loads(result.stdout)["verdict"], result.returncode) == ("error", 1)
    text = (tmp_path / "report.md").read_text()
    expected = ("HIP 6.4.43484", "torchvision 0.24.1", "1 x gfx1151", "error: torch-kernels", "fsdp2-load: ", r"\x1b")
    assert [words for words in expected if words not in text] == []
    assert "### Probes" not in text


@pytest.mark.parametrize(
    "arguments",
    [("--report", "missing/report.md"), ("--report", "."), ("--time-limit", "nan"), ("--expect-gpus", "-1")],
)
def test_wrong_usage_is_refused_before_any_probe(arguments):
    result = run_cli("doctor", "--probe", *arguments, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert arguments[1] in result.stderr
