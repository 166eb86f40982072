# shellcheck shell=bash
# What the scripts in this folder share, beyond the launch that studies use too.

# detmpi_unset_unless PATTERN PREFIX...
# Unsets the variables with these prefixes, unless SLURM's record of this job matches.
detmpi_unset_unless() {
    local prefix name
    [[ $1 && $detmpi_record =~ $1 ]] && return
    for prefix in "${@:2}"; do
        for name in $(compgen -e "$prefix"); do unset "$name"; done
    done
}

# A job that was submitted from within an allocation inherits those of its variables that SLURM
# does not set anew. srun would take them for requests, and a requeue would hit the wrong job.
detmpi_unset_unless '' SLURM_STEP SLURM_SRUN_ SLURM_PTY_ SLURM_LAUNCH_ SLURM_CPU_BIND PMI_ \
    OMPI_COMM_WORLD_ MPI_LOCAL PMIX_{RANK,NAMESPACE,SERVER_,DSTORE_}
if detmpi_record=$(scontrol show job "$SLURM_JOB_ID"); then
    detmpi_unset_unless ' MinMemoryCPU=' SLURM_MEM_PER_CPU
    detmpi_unset_unless ' MinMemoryNode=[1-9]' SLURM_MEM_PER_NODE
    detmpi_unset_unless ' MemPerTres=' SLURM_MEM_PER_GPU
    detmpi_unset_unless ' TresPerTask=' SLURM_TRES_PER_TASK
    detmpi_unset_unless 'gres[:/]gpu' SLURM_GPU SLURM_{CPUS,NTASKS}_PER_GPU SLURM_GRES
    detmpi_unset_unless ' NtasksPerN:B:S:C=[^ ]*:[0-9]+:[^: ]+ ' SLURM_NTASKS_PER_SOCKET
    detmpi_unset_unless ' NtasksPerN:B:S:C=[^ ]*:[0-9]+ ' SLURM_NTASKS_PER_CORE
    detmpi_unset_unless ' ReqB:S:C:T=[^ ]*:[0-9]+[[:space:]]' SLURM_THREADS_PER_CORE
    detmpi_unset_unless ' ArrayJobId=' SLURM_ARRAY_
    detmpi_unset_unless ' HetJobId=' SLURM_HET_
    detmpi_unset_unless ' Restarts=[1-9]' SLURM_RESTART_COUNT
fi

DETMPI_JOBS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
detmpi_site=$DETMPI_JOBS/site.sh
# shellcheck source=jobs/read_site.sh
source "$DETMPI_JOBS/read_site.sh"
# shellcheck source=jobs/launch.sh
source "$DETMPI_JOBS/launch.sh"

# detmpi_name_output SCRIPT NAME [OPTION...]
# Sets `out` to what the options or their config files say. That is results/NAME if they do not, and
# NAME in the folder if they name one for a single file.
detmpi_name_output() {
    local script=$DETMPI_JOBS/$1 name=$2 answer
    shift 2
    answer=$("${DETMPI_PYTHON:-python}" -m detmpi.cli.given "$@")
    { read -r DETMPI_GIVEN; IFS= read -rd '' out || true; } <<< "$answer"
    out=${out%$'\n'}
    out=${out:-results/$name}
    if [[ $out == */ && $name == *.h5 ]]; then out+=$name; fi
    # A new job has a new number, so it must be told the output of this one.
    local again=(sbatch --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_NTASKS"
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$script" "$@" --out "$out")
    local word line=' '
    DETMPI_AGAIN=''
    for word in "${again[@]}"; do  # on lines of 80 columns
        printf -v word ' %q' "$word"
        if ((${#line} + ${#word} > 78)); then DETMPI_AGAIN+=$line$' \\\n' line=' '; fi
        line+=$word
    done
    DETMPI_AGAIN+=$line
}

# detmpi_defaults NAME=VALUE...
# Sets `defaults` to the flags of those that the user has not given. It follows detmpi_name_output.
detmpi_defaults() {
    local setting
    defaults=()
    for setting; do
        [[ " $DETMPI_GIVEN " == *" ${setting%%=*} "* ]] || defaults+=("--$setting")
    done
}

# 1, 2, 4, ... and all of the job's ranks.
detmpi_sizes() {
    local ranks
    for ((ranks = 1; ranks < SLURM_NTASKS; ranks *= 2)); do echo "$ranks"; done
    echo "$SLURM_NTASKS"
}

# detmpi_run_on RANKS [RUN OPTION...]
# On as few of the job's nodes as hold that many, filled evenly.
detmpi_run_on() {
    local ranks=$1 per_node=$(((SLURM_NTASKS + SLURM_JOB_NUM_NODES - 1) / SLURM_JOB_NUM_NODES))
    shift
    if ((ranks > SLURM_NTASKS)); then
        echo "detmpi: error: $ranks ranks are needed; submit with --ntasks=$ranks" >&2
        return 2
    fi
    detmpi_run --nodes=$(((ranks + per_node - 1) / per_node)) --ntasks="$ranks" -- "$@"
}
