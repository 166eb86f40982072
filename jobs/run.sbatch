#!/bin/bash
# One run on several nodes: sbatch jobs/run.sbatch [OPTION OF detmpi run...]
#SBATCH --job-name=detmpi-run
#SBATCH --nodes=2
#SBATCH --ntasks=64
#SBATCH --cpus-per-task=1
# Whole nodes are filled evenly. To share them with other jobs, put --ntasks-per-node=32 here.
#SBATCH --exclusive
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log
set -eo pipefail
# shellcheck source=jobs/common.sh
source "${DETMPI_JOBS:-jobs}/common.sh"

detmpi_name_output run.sbatch "run-$SLURM_JOB_ID.h5" "$@"
detmpi_run_on "$SLURM_NTASKS" "$@" --out "$out"
