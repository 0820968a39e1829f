"""Signs that several topics ask about."""

import os

from hf_rocm_patches.hardware.machine import has_slingshot
from hf_rocm_patches.problems import Sign

SLURM = Sign(r"slurm", r"srun: ", here=lambda: "SLURM_JOB_ID" in os.environ)
RAY = Sign(
    r"/ray/",
    r"ray(?<![a-z]ray)(?:::|worker|trainworker|_experimental|let| instance| cluster)",
    here=lambda: any(name.startswith("RAY_EXPERIMENTAL") for name in os.environ),
)
HAS_SLINGSHOT = Sign(
    *(r"cxi(?<![a-z]cxi)", r"hsn\d", r"slingshot", r"/opt/cray"),
    *(r"frontier\d{5}", r"lumi(?<![a-z]lumi)\b", r"/lustre/orion", r"adastra", r"setonix"),
    here=lambda: has_slingshot() or any(name.startswith("FI_CXI") for name in os.environ),
)
CRAY_NODE = Sign(r"nid\d{6}")
HOST_LIBRARIES = Sign(r"/\.singularity\.d/libs")
MIOPEN_SPOKE = Sign(r"miopen(?:\(hip\)|status|:| error)")
TRITON_BUILD = Sign(r"hip_utils\.c", r"__triton_launcher", r"triton/runtime/build\.py")
# Old wheels have a database built in, which no cache folder replaces.
BUILT_IN_MIOPEN_DATABASE = Sign(r"open memvfs: ")
