"""Turn the signals of a scheduler or a terminal into a request to stop at the next block."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP


class StopRequest:
    def __init__(self) -> None:
        self.made = False
        self._interrupted = False

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and self._interrupted:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for a long set-up
        self._interrupted |= number == signal.SIGINT
        self.made = True

    def listen(self) -> None:
        for number in _STOPPING:
            if not (
                number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            ):  # nohup
                signal.signal(number, self._note)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """For a caller whose own handlers must come back. Only the main thread can have any."""
        before = {number: signal.getsignal(number) for number in _STOPPING}
        main = threading.current_thread() is threading.main_thread()
        if main:
            self.listen()
        try:
            yield
        finally:
            for number, handler in before.items() if main else ():
                signal.signal(number, handler or signal.SIG_DFL)
