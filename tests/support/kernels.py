"""Running cells in a real ipykernel on 127.0.0.1."""

import contextlib
import textwrap
from typing import NamedTuple

import pytest
from jupyter_client import KernelManager

from tests.support.interpreters import child_environment


class Cell(NamedTuple):
    printed: str
    error: str | None


class Kernel:
    def __init__(self, client):
        self._client = client

    def run(self, source, *, may_fail=False):
        """An exception in the cell, such as a failed assertion, fails the test unless it `may_fail`."""
        printed = []
        reply = self._client.execute_interactive(
            textwrap.dedent(source),
            output_hook=lambda message: printed.append(message["content"].get("text", "")),
            stop_on_error=False,
            timeout=300,
        )["content"]
        if reply["status"] == "ok":
            return Cell("".join(printed), None)
        if not may_fail:
            pytest.fail("\n".join([*printed, *reply["traceback"]]), pytrace=False)
        return Cell("".join(printed), f"{reply['ename']}: {reply['evalue']}")


@contextlib.contextmanager
def running_kernel(folder, *releases):
    manager = KernelManager(ip="127.0.0.1", connection_file=str(folder / "connection.json"))
    manager.start_kernel(env=child_environment(*releases, IPYTHONDIR=folder / "ipython"), cwd=folder)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
