# shellcheck shell=bash
# After `sbatch --export=NONE`, srun would hide the site file's variables.
export SLURM_EXPORT_ENV=ALL

# detmpi_run [SRUN OPTION...] -- [RUN OPTION...]
# One step that starts or continues a result, and requeues the job if it stopped
# at a checkpoint. DETMPI_AGAIN is the command that continues the job, if it is
# not the one that submitted it. The file $detmpi_used gets nodes and seconds.
detmpi_run() {
    local python=${DETMPI_PYTHON:-python} step=() status=0 ended='' plugin
    while [[ $1 != -- ]]; do step+=("$1"); shift; done
    shift
    plugin=${DETMPI_MPI_PLUGIN:-$("$python" -m detmpi doctor --plugin)}
    # srun returns only the largest status of any rank, so a run writes its own.
    local stopped=${DETMPI_STATE:-$PWD}/.detmpi-stopped-$SLURM_JOB_ID
    local failed=${DETMPI_STATE:-$PWD}/.detmpi-failed-$SLURM_JOB_ID
    rm -f "$stopped" "$failed"
    trap 'ended=yes' TERM  # outlive a cancel, to remove them
    # srun warns where SLURM_NTASKS_PER_NODE does not divide the step's ranks.
    DETMPI_STOPPED_FILE=$stopped DETMPI_FAILED_FILE=$failed \
        env -u SLURM_NTASKS_PER_NODE \
        srun --mpi="$plugin" --kill-on-bad-exit --distribution=block \
        --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
        --cpu-bind="${DETMPI_CPU_BIND:-cores}" "${step[@]}" \
        "$python" -m detmpi.run --resume "$@" || status=$?
    echo "$SLURM_JOB_NUM_NODES $SECONDS" >> "${detmpi_used:-/dev/null}" || true
    # Ranks that are still starting die of the warning before the time limit.
    if [[ -e $stopped ]] || ((status == 128 + $(kill -l USR1))); then
        status=75
    fi
    if [[ -s $failed ]]; then status=$(<"$failed"); fi
    rm -f "$stopped" "$failed"
    trap - TERM

    local again="To go on, submit it again"
    [[ -z ${DETMPI_AGAIN:-} ]] || again=$'To go on, run:\n'$DETMPI_AGAIN
    if [[ $ended ]]; then
        echo "detmpi: SLURM ended the job. $again" >&2
    elif ((status == 0)); then
        return
    elif ((status != 75)); then
        echo "detmpi: the job failed with status $status. $again" >&2
        return "$status"
    elif ((${SLURM_RESTART_COUNT:-0} < ${DETMPI_REQUEUES:-5})); then
        # SLURM itself does not requeue a job that runs out of time.
        local job=$SLURM_JOB_ID array=${SLURM_ARRAY_JOB_ID:-}
        [[ -z $array ]] || job=${array}_$SLURM_ARRAY_TASK_ID
        scontrol requeue "$job" ||
            echo "detmpi: SLURM would not requeue the job. $again" >&2
    else
        echo "detmpi: requeued ${SLURM_RESTART_COUNT:-0} times already." \
            "$again" >&2
    fi
    exit 75
}
