"""This process's place in a job, as its launcher's variables give it."""

import os

# torchrun's come first: under `srun torchrun`, Slurm's describe the node.
_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
_LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")


def launched_rank() -> int | None:
    return _first_number(_RANK)


def is_first_on_its_node() -> bool:
    return not _first_number(_LOCAL_RANK)


def has_several_ranks() -> bool:
    return (_first_number(_SIZE) or 1) > 1


def _first_number(variables: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "").strip() for name in variables)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), None)
