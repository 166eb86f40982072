"""`detmpi submit`."""

import os
from collections import Counter
from pathlib import Path

from detmpi.cli.parser import Parser
from detmpi.cli.study import add_study_arguments
from detmpi.core.formatting import table
from detmpi.study.file import read_study
from detmpi.study.slurm import take_environment
from detmpi.study.submitter import Submitter, report_script


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi submit",
        description="Submit a study's missing jobs to SLURM, and one that builds the report.",
        epilog="example:\n  detmpi submit bench/studies/paper.toml --size paper",
    )
    add_study_arguments(parser)
    parser.add_argument(
        "--site",
        type=Path,
        default=os.environ.get("DETMPI_SITE") or None,
        metavar="FILE.sh",
        help="sets account, partition and modules (default: $DETMPI_SITE)",
    )
    only = parser.add_mutually_exclusive_group().add_argument
    only("--dry-run", action="store_true", help="print the scripts, and change nothing")
    only("--status", action="store_true", help="show what is done, running and failed")
    chosen = parser.parse_args(arguments)
    if chosen.site:
        take_environment(chosen.site)  # the study's paths may use its variables
    study = read_study(chosen.file, chosen.size, chosen.out)
    submitter = Submitter(study, chosen.site)
    totals = ", ".join(f"{n} {state}" for state, n in Counter(submitter.states.values()).items())
    if chosen.status:
        rows = [
            [name, state, submitter.progress[name].detail, str(submitter.log(name) or "")]
            for name, state in submitter.states.items()
        ]
        print(table(["job", "state", "so far", "log"], rows, 4), totals, sep="\n")
    elif chosen.dry_run:
        arrays = (script for _, script in submitter.arrays())
        print(*arrays, report_script(study, chosen.site), sep="\n")
    else:
        print(totals)
        for line in submitter.submit():
            print(f"submitted {line}", flush=True)
    return 0
