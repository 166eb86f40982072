"""`detmpi study`."""

import argparse
from pathlib import Path

from detmpi.cli.parser import Parser
from detmpi.core.paths import expanded
from detmpi.study.file import read_study
from detmpi.study.local import run_missing
from detmpi.study.state import progress_of, write_config


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="STUDY.toml")
    parser.add_argument(
        "--size", metavar="NAME", help="one of the file's sizes (default: its first)"
    )
    parser.add_argument(
        "--out", type=expanded, metavar="FOLDER", help="default: results/STUDY-SIZE"
    )
    parser.add_argument(
        "--no-check", dest="checks", action="store_false", help="do not check the jobs beforehand"
    )


def main(arguments: list[str]) -> int:
    parser = Parser(
        "detmpi study",
        description="Run the jobs that are not done, draw the figures and judge the claims.",
        epilog="example:\n  detmpi study bench/studies/paper.toml --size quick",
    )
    add_study_arguments(parser)
    parser.add_argument(
        "--launcher",
        default="mpirun",
        metavar="COMMAND",
        help="is given -n RANKS (default: mpirun)",
    )
    parser.add_argument("--format", choices=("png", "pdf"), default="png", help="of the figures")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--report-only", action="store_true", help="run nothing")
    only("--list", action="store_true", help="write each job's config file, and print its name")
    chosen = parser.parse_args(arguments)
    study = read_study(chosen.file, chosen.size, chosen.out)
    if chosen.list:
        for job in study.jobs:
            progress_of(study, job)  # refuses an edit before its config file is rewritten
        print(*(write_config(study, job) for job in study.jobs), sep="\n")
        return 0
    if not chosen.report_only and (status := run_missing(study, chosen.launcher, chosen.checks)):
        return status
    from detmpi.study.conclude import conclude

    text, complete = conclude(study, chosen.format)
    print(text)
    return 0 if complete else 1
