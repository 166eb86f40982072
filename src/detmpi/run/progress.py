"""What a job tells its user while it runs. Only the server calls it."""

import contextlib
import sys


class Progress:
    """Warnings go to standard error; the command line adds a bar or log lines."""

    def warn(self, message: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not cost the job
            print(f"detmpi: warning: {message}", file=sys.stderr, flush=True)

    def say(self, message: str) -> None:
        pass

    def begin_run(self, label: str, rounds: int) -> None:
        pass

    def advance(self, rounds_done: int, grad_norm2: float) -> None:
        pass

    def end_run(self) -> None:
        pass
