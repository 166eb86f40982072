"""Turn the signals of a scheduler or a terminal into a request to stop at the next block."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPPING = signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP


def hold_ctrl_c() -> None:
    """Keep Ctrl-C pending. It would break an import, or leave other ranks waiting for this one."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def is_ctrl_c_held() -> bool:
    return signal.SIGINT in signal.sigpending()


def release_ctrl_c() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


class StopRequest:
    """`made` tells whether a signal has come. The loop looks at it after each block."""

    def __init__(self) -> None:
        self.made = False
        self._interrupted = False
        self._shields: list[None] = []  # a count that two threads can change: `+=` is not atomic

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and self._interrupted and not self._shields:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for a long set-up
        self._interrupted |= number == signal.SIGINT
        self.made = True

    def listen(self) -> None:
        for number in _STOPPING:
            is_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_nohup:
                signal.signal(number, self._note)

    @contextmanager
    def without_interrupts(self) -> Iterator[None]:
        """Even a second Ctrl-C only asks to stop."""
        self._shields.append(None)
        try:
            yield
        finally:
            self._shields.pop()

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
