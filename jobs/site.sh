# shellcheck shell=bash
# All that is particular to your cluster. Edit it, and source it before sbatch; the jobs and
# `detmpi submit` source it too.

# export SBATCH_ACCOUNT=my-project SBATCH_PARTITION=compute
# module load python openmpi
# source "$HOME/detmpi/.venv/bin/activate"
# export DETMPI_DATA=$SCRATCH/data

# srun's --mpi plugin, if `detmpi doctor --plugin` picks one that your SLURM lacks.
# export DETMPI_MPI_PLUGIN=pmi2

# How srun binds each rank: a value of its --cpu-bind.
# export DETMPI_CPU_BIND=cores

# How often a job near its time limit may requeue itself.
export DETMPI_REQUEUES=${DETMPI_REQUEUES:-5}

DETMPI_JOBS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
export DETMPI_JOBS DETMPI_SITE=$DETMPI_JOBS/site.sh
