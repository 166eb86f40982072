import itertools
import json
import os
import shutil
import signal

import h5py
import pytest
from pages import Page
from support import Printed

import detmpi
from detmpi.cli.main import main
from detmpi.run.progress import Progress

MARKUP = '=1+1<img src=x onerror="document.title=1"><!--<script>$x^$'


@pytest.fixture(scope="session")
def result(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "r.h5"
    options = {"method": ["gd", "dcgd", "marina", "det-marina"], "step_multiplier": [1, 1e6]}
    config = detmpi.Config(
        data=small[0], test_data=small[0], clients=6, repeats=3, out=out, rounds=400, **options
    )
    return detmpi.train(config).path


@pytest.fixture(scope="session")
def train_until():
    """Train, and stop the job with a signal after the first block of rounds of its n-th run."""

    def train(runs, **options):
        begun = []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Progress, "begin_run", lambda *_: begun.append(None))
            patch.setattr(
                Progress,
                "advance",
                lambda *_: len(begun) == runs and signal.raise_signal(signal.SIGUSR1),
            )
            outcome = detmpi.train(detmpi.Config(**options))
        assert (outcome.status, len(outcome.runs)) == ("interrupted", runs)
        return outcome.path

    return train


@pytest.fixture(scope="session")
def sweep(small, train_until, tmp_path_factory):
    """17 of 18 runs: some diverge, some end in rounding noise, and the last was interrupted."""
    return train_until(
        17,
        data=small[0],
        clients=6,
        method=["marina", "det-marina"],
        tau=[9, 4, 2],
        step_multiplier=[1e6, 1, 0.5],
        rounds=200,
        out=tmp_path_factory.mktemp("report") / "sweep.h5",
    )


@pytest.fixture
def edited(tmp_path):
    """A copy of a result with other attributes or datasets, by path. None deletes one."""
    numbers = itertools.count()

    def copy(source, changes):
        with h5py.File(
            path := shutil.copy(source, tmp_path / f"e{next(numbers)}.h5"), "r+"
        ) as file:
            for where, value in changes.items():
                group, _, name = where.rpartition("/")
                if name in file[group]:
                    file[where][...] = value
                elif value is None:
                    file[group].attrs.pop(name, None)
                else:
                    file[group].attrs[name] = value
        return path

    return copy


@pytest.fixture
def hostile(result, tmp_path, monkeypatch):
    """A result whose file, host, data and one method are named with markup."""
    monkeypatch.chdir(tmp_path)
    with h5py.File(shutil.copy(result, f"{MARKUP}.h5"), "r+") as file:
        for group in "system", "allocations/0":
            file[group]["host"][0] = f"{MARKUP}</script>"
        file["data"].attrs["name"] = MARKUP
        for run in file["runs"].values():
            if run.attrs["method"] == "dcgd":
                run.attrs["method"] = MARKUP
    return f"{MARKUP}.h5"


@pytest.fixture
def report(capsys):
    def as_json(*arguments):
        capsys.readouterr()
        assert main(["report", "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)

    return as_json


@pytest.fixture
def printed(capsys):
    """What `detmpi report` prints, if it ends with that status."""

    def text(*arguments, status=0):
        capsys.readouterr()
        assert main(["report", *map(str, arguments)]) == status
        return Printed("".join(capsys.readouterr()))

    return text


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = "background-networking", "component-update", "sync", "quic", "gpu"
    for flag in "headless", "no-first-run", *(f"disable-{name}" for name in quiet):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium's sandbox refuses root
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def open_page(browser, tmp_path):
    yield lambda *arguments: Page(browser, tmp_path / "r.html", *arguments)
    assert [line for line in browser.get_log("browser") if line["level"] == "SEVERE"] == []
