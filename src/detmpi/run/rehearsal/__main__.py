"""`python -m detmpi.run.rehearsal ANSWERS` checks the jobs that standard input lists as JSON.

For each it adds a line to the file ANSWERS, since plug-ins may print. It ends at a refusal.
"""

import json
import sys
import traceback
from pathlib import Path

from detmpi.comm import launch
from detmpi.core.errors import InputError


def main(answers: Path) -> None:
    launch.default_to_one_thread()
    launch.load_without_starting()
    from detmpi.run.rehearsal.job import Rehearsal

    rehearsal = Rehearsal()
    with answers.open("w", buffering=1) as lines:
        for job in json.load(sys.stdin):
            try:
                answer = {"unchecked": rehearsal.check(job["options"], job["ranks"])}
            except InputError as error:
                answer = {"refused": str(error)}
            except Exception as error:  # as a rule, from a plug-in's file
                place = traceback.extract_tb(error.__traceback__)[-1]
                cause = f"{type(error).__name__} in {place.filename}, line {place.lineno}"
                answer = {"refused": f"{cause}: {error}"}
            print(json.dumps(answer), file=lines)
            if "refused" in answer:
                return


if __name__ == "__main__":
    main(Path(sys.argv[1]))
