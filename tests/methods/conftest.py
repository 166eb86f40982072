import signal

import pytest
from support import contents

import detmpi
from detmpi.run.progress import Progress


@pytest.fixture
def train_with_stops(tmp_path, monkeypatch):
    """Stop a job after each block of rounds and resume it. Give its runs, and the stops' number."""

    def run(**options):
        config, stops = detmpi.Config(out=tmp_path / "stopped.h5", resume=True, **options), 0
        with monkeypatch.context() as patch:
            patch.setattr(Progress, "advance", lambda *_: signal.raise_signal(signal.SIGUSR1))
            while detmpi.train(config).status == "interrupted":
                stops += 1
        return contents(config.out), stops

    return run
