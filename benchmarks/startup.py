"""What the package adds to `python -c pass` and to `import accelerate`, in instructions, counted by callgrind.

Run `python -m benchmarks.startup` from the checkout, in the test environment, with valgrind installed.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
START_UP_LIMIT = 1.08


def instructions(python: Path, code: str, environment: dict[str, str]) -> int:
    def run(*prefix: str) -> str:
        command = [*prefix, str(python), "-c", code]
        return subprocess.run(
            command, env=environment, cwd=python.parent, capture_output=True, text=True, check=True
        ).stderr

    run()  # Fills the bytecode caches.
    report = run("valgrind", "--tool=callgrind", f"--callgrind-out-file={os.devnull}")
    return int(re.findall(r"Collected : (\d+)", report)[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out `import accelerate`, which takes minutes")
    options = parser.parse_args()
    plain = {"PYTHONHASHSEED": "0", "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}
    cases = {"pass": plain}
    if not options.quick:  # This environment's libraries. Python reads no .pth file on PYTHONPATH.
        libraries = plain | {"PYTHONPATH": sysconfig.get_path("purelib")}
        # A few more objects can pull a full garbage collection into the import, which costs as much as all our work.
        cases |= dict.fromkeys(["import accelerate", "import gc; gc.disable(); import accelerate"], libraries)

    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, symlinks=True)  # Without pip and setuptools, so with no other .pth file.
        python = Path(folder, "bin", "python")
        without = {code: instructions(python, code, environment) for code, environment in cases.items()}
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python, ROOT], check=True)
        with_us = {code: instructions(python, code, environment) for code, environment in cases.items()}

    for code in cases:
        print(f"python -c {code!r}: {with_us[code] / without[code]:.3f}x ({without[code]:,} to {with_us[code]:,})")
    return int(with_us["pass"] > START_UP_LIMIT * without["pass"])


if __name__ == "__main__":
    sys.exit(main())
