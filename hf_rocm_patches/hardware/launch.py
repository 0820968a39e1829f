"""This process's place in a job, as its launcher's variables give it."""

import os
import re
import sys

# torchrun's come first: under `srun torchrun`, Slurm's describe the node.
_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
_LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS")
_LAUNCHER = r"(.*/)?(torchrun|accelerate|deepspeed)|torch\.distributed\.(run|launch)|accelerate\.commands\.\w+"


def launched_rank() -> int | None:
    return _first_number(_RANK)


def is_first_on_its_node() -> bool:
    return not _first_number(_LOCAL_RANK)


def has_several_ranks() -> bool:
    # An sbatch script has SLURM_NTASKS too, and what it runs without srun is one process.
    is_batch = os.environ.get("ENVIRONMENT") == "BATCH"
    return (_first_number(_SIZE if is_batch else (*_SIZE, "SLURM_NTASKS")) or 1) > 1


def is_spawned_worker() -> bool:
    """True even while it imports the script, when multiprocessing does not know its parent yet."""
    return "--multiprocessing-fork" in sys.orig_argv


def is_launcher() -> bool:
    """Whether Python was started to run torchrun or its like."""
    up_to_the_program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    return any(re.fullmatch(_LAUNCHER, word) for word in up_to_the_program)


def _first_number(variables: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "").strip() for name in variables)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), None)
