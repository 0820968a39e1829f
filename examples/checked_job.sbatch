#!/bin/bash
# A job that checks its nodes first, and names the bad ones instead of hanging on them.
#SBATCH --nodes=4
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8

export CHECKS="checks-$SLURM_JOB_ID"  # On a file system that the nodes share.
mkdir -p "$CHECKS"

# Each node keeps its findings in a file, and prints its name if it is not fit.
bad=$(srun --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" bash -c '
    python -m hf_rocm_patches doctor --expect-gpus 8 --fail-on error --probe --quick > "$CHECKS/$SLURMD_NODENAME" 2>&1 ||
        echo "$SLURMD_NODENAME"') || exit

if [[ $bad ]]; then
    echo "Some nodes are not fit: see $CHECKS. Submit again with --exclude=$(paste -sd, <<< "$bad")" >&2
    exit 1
fi

srun --label python train.py
