#!/bin/bash
# A client of 8,192 rows on each of 1, 2, 4, ... ranks: sbatch jobs/weak.sbatch [OPTION...]
#SBATCH --job-name=detmpi-weak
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

detmpi_name_output weak.sbatch "weak-$SLURM_JOB_ID" "$@"
for ranks in $(detmpi_sizes); do
    detmpi_defaults method=det-dasha "data=synthetic:$((8192 * ranks))"
    detmpi_run_on "$ranks" "${defaults[@]}" "$@" --out "$out/$ranks.h5"
done
"${DETMPI_PYTHON:-python}" -m detmpi report "$out"/*.h5 --html "$out/report.html"
