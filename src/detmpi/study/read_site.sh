# shellcheck shell=bash
# Source the site file $detmpi_site. `detmpi submit` and all jobs do it here.
# This is no function, in which the file's `declare` would be local.
set -eo pipefail
detmpi_site_failed() {
    printf '%s\n' "detmpi: error: the site file failed with status $1" \
        "  ${detmpi_site:?}" "  ${detmpi_last:-before its first command}" >&2
    exit 2
}
detmpi_at_line() {  # only of the file itself, and not of what it calls
    if (($1 == detmpi_depth)) && [[ $3 != source*detmpi_* ]]; then
        detmpi_last="line $2: $3"
    fi
}
trap 'detmpi_site_failed $?' EXIT
detmpi_text=$(<"$detmpi_site")
detmpi_clean=${detmpi_text#$'\xef\xbb\xbf'}
detmpi_clean=${detmpi_clean//$'\r'/}
detmpi_depth=$((${#BASH_SOURCE[@]} + 1))
set -T
trap 'detmpi_at_line ${#BASH_SOURCE[@]} $LINENO "$BASH_COMMAND"' DEBUG
# shellcheck source=/dev/null
if [[ $detmpi_clean == "$detmpi_text" ]]; then
    source "$detmpi_site"
else  # from a Windows editor. It must still be able to find its own folder.
    source <(printf '%s\n' "${detmpi_clean//BASH_SOURCE/detmpi_site}")
fi
trap - DEBUG
set +T
[[ $(trap -p EXIT) != *detmpi_site_failed* ]] || trap - EXIT
