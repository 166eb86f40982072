#!/bin/bash
# The same rows and clients on 1, 2, 4, ... ranks: sbatch jobs/strong.sbatch [OPTION...]
#SBATCH --job-name=detmpi-strong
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

detmpi_name_output strong.sbatch "strong-$SLURM_JOB_ID" "$@"
detmpi_defaults method=det-dasha "data=synthetic:$((8192 * SLURM_NTASKS))" "clients=$SLURM_NTASKS"
for ranks in $(detmpi_sizes); do
    detmpi_run_on "$ranks" "${defaults[@]}" "$@" --out "$out/$ranks.h5"
done
"${DETMPI_PYTHON:-python}" -m detmpi report "$out"/*.h5 --html "$out/report.html"
