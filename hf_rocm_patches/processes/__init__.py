"""The one way to run, watch and end a child: for probes, for reproducers and for their ranks.

A `Supervisor` hands out each `Child`. The child answers with `tell`, through a file that outlasts its crash. Except on
Windows, a keeper above it ends all that it started: when it ends, when it is ended, and when its parent is killed.
"""

from hf_rocm_patches.processes.inside import serve_forks, tell
from hf_rocm_patches.processes.keeper import POLL_SECONDS
from hf_rocm_patches.processes.supervisor import LOG, Child, Stopped, Supervisor

__all__ = ["LOG", "POLL_SECONDS", "Child", "Stopped", "Supervisor", "serve_forks", "tell"]
