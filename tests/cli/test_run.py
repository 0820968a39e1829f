import signal
import subprocess
import sys

import pytest

from tests.support.interpreters import child_environment, run_cli

RUN = [sys.executable, "-m", "hf_rocm_patches", "run", "--"]


def test_arguments_input_and_exit_status_pass_through_untouched():
    words = ["--json", "--", "$HOME; echo", "[bold]a b", ""]
    code = "import sys; print(sys.argv[1:], input()); sys.exit(7)"
    result = run_cli("run", "--", sys.executable, "-c", code, *words, stdin="typed\n", check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, f"{words} typed\n", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_reach_the_command(number):
    code = f"import signal, sys, time; signal.signal({number}, lambda *_: sys.exit(42)); print(flush=True)"
    code += "\nfor _ in range(600): time.sleep(0.1)"  # A signal that comes just before a sleep waits for its end.
    with subprocess.Popen(
        [*RUN, sys.executable, "-c", code], env=child_environment(), stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == 42


def test_the_command_dies_of_a_signal_that_python_would_ignore():
    assert run_cli("run", "--", "sh", "-c", "kill -PIPE $$", check=False).returncode == -signal.SIGPIPE


def test_an_existing_sitecustomize_still_runs_once_even_when_nested(site):
    site.write("sitecustomize.py", "import sys; sys.ran = getattr(sys, 'ran', 0) + 1; mark = 'theirs'")
    code = "import sitecustomize, sys; print(sitecustomize.mark, sys.ran, 'startup/site' in str(sys.path))"
    assert site.cli("run", "--", *RUN, sys.executable, "-c", code).stdout == "theirs 1 False\n"


@pytest.mark.parametrize(("command", "status"), [(["no-such-[command]"], 127), (["/"], 126), ([], 2), ([""], 2)])
def test_a_command_that_cannot_run_is_named(command, status):
    result = run_cli("run", "--", *command, check=False)
    assert result.returncode == status
    assert (f"cannot run {command[0]}:" if status != 2 else "name a command") in result.stderr


def test_the_off_switch_holds_and_is_mentioned():
    code = "import sys; from hf_rocm_patches import _boot; print(_boot.Trigger in sys.meta_path)"
    result = run_cli("run", "--", sys.executable, "-c", code, HF_ROCM_PATCHES="off")
    assert result.stdout == "False\n" and "HF_ROCM_PATCHES switches" in result.stderr
