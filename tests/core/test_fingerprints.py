"""What changes a plug-in's fingerprint, and what does not."""

import argparse
import importlib
import linecache
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support import ROOT

from detmpi.core import plugins
from detmpi.core.fingerprint.arrays import digest

MINE = '''
import dataclasses, enum, functools, logging, math, os, typing
import helper
from helper import twice

HERE, SCALE, ROUNDS = os.path.dirname(__file__), 0.5, 10
OPTIONS = {"c": 1.0, "rounds": 10}
LOG = logging.getLogger("mine")
up, down = (lambda x: x + 1), (lambda x: x - 1)

class Kind(enum.Enum):
    ROUND, FLAT = 1, 2

class Pair(typing.NamedTuple):
    left: int = 6

@dataclasses.dataclass
class Settings:
    widths: list = dataclasses.field(default_factory=lambda: [7])

@functools.cache
def table():
    return {"a", "b", "c"}

class Base:
    offset = 3

class Bowl(Base):
    """A bowl."""
    names = {"p", "q", "r"}

    def value(self, x: float, power=2):
        from late import bias
        LOG.info(f"{x:>{power}} in {HERE!r}")  # a remark
        rest = [math.sin(up(k)) for k in range(4) if k in {1, 2}], table(), Kind.ROUND, Pair()
        return SCALE * twice(x) ** power + helper.shift() + OPTIONS["c"] + bias, Settings(), rest

class Other:
    pass
'''
FILES = {
    "mine": MINE,
    "helper": "twice = lambda x: 2 * x\ndef shift():\n    return 5\nUNUSED = 1\n",
    "late": "bias = 8\n",
}


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """Of mine:Bowl after an edit, as a new process in a new folder finds them."""
    monkeypatch.setattr(sys, "path", sys.path[:])

    def forget():
        for name in FILES:
            sys.modules.pop(name, None)

    def after(old="", new=""):
        assert old in "".join(FILES.values())
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new))
        monkeypatch.chdir(folder)
        sys.path.insert(0, str(folder))
        forget()
        return plugins.parts_of("mine:Bowl")

    yield after
    forget()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("** power +", "** power -"),
        ("0.5, 10", "0.6, 10"),
        ("power=2", "power=3"),
        ("offset = 3", "offset = 4"),
        ('"c": 1.0', '"c": 5.0'),
        ("2 * x", "3 * x"),
        ("return 5", "return 6"),
        ("bias = 8", "bias = 9"),
        ("x + 1", "x + 2"),
        ("[7]", "[8]"),
        ("int = 6", "int = 7"),
        ('"b", "c"', '"b"'),
        ("FLAT = 1, 2", "FLAT = 3, 2"),
    ],
)
def test_an_edit_of_what_it_relies_on_changes_it(parts, old, new):
    assert parts() != parts(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a remark", "# another\n\n"),
        ("A bowl.", "A cup."),
        ("x: float", "x: complex"),
        ("twice(x) ** power", "(twice(\n x)**power)"),
        ("0.5, 10", "0.5, 20"),
        ('"rounds": 10', '"rounds": 20'),
        ("UNUSED = 1", "UNUSED = 2"),
        ("x - 1", "x - 2"),
        ("class Base:", "class Second:\n    def round(self):\n        pass\nclass Base:"),
    ],
)
def test_other_edits_do_not(parts, old, new):
    assert parts() == parts(old, new)


def test_a_stated_version_stands_for_the_code(parts):
    stated = [
        parts("offset = 3", f"offset = {a}; code_version = {b}") for a, b in ("31", "41", "32")
    ]
    assert stated[0] == stated[1] != stated[2]


def test_it_describes_the_code_that_runs_if_the_file_is_newer(parts, tmp_path):
    edited = parts("return 5", "return 66")
    parts("return 5", "return 66")
    (tmp_path / "1/helper.py").write_text(FILES["helper"].replace("5", "777"))
    importlib.reload(sys.modules["helper"])
    (tmp_path / "1/helper.py").write_text(FILES["helper"].replace("5", "66"))
    assert plugins.parts_of("mine:Bowl") != edited


@pytest.mark.parametrize("python", [sys.executable, "python3.12", "python3.13", "python3.14"])
def test_it_is_the_same_in_other_processes_and_pythons(parts, python):
    def output(program):
        command = [python, "-B", "-c", program, ROOT / "src"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    if not shutil.which(python) or output("pass").returncode:
        pytest.skip(f"there is no {python}")
    here = parts()
    there = output(
        "import sys; sys.path.append(sys.argv[1]); from detmpi.core import plugins\n"
        "print(plugins.parts_of('mine:Bowl'))"
    )
    assert there.stdout == f"{here}\n", there.stderr


def of(thing):
    return plugins.parts_of(plugins.reference_to(thing))


@pytest.mark.parametrize("has_source", [True, False])
def test_typed_code(has_source, monkeypatch):
    def typed(cell):
        name, variables = f"<cell {hash(cell)}>", {"__name__": "__main__"}
        if has_source:  # as IPython keeps it
            monkeypatch.setitem(linecache.cache, name, (0, None, cell.splitlines(True), name))
        exec(compile(cell, name, "exec"), variables)
        return of(variables["make"])

    cell = "c = 2\ndef make(x):\n    return [c * k for k in x]\n"
    assert typed(cell) == typed(f"# again\n{cell}rounds = 5")
    assert typed(cell.replace("2", "3")) != typed(cell) != typed(cell.replace("*", "+"))


class Holder:
    def __init__(self, value):
        self._value = value

    def __call__(self, client):
        return self._value


@pytest.mark.parametrize("pack", [Holder, lambda v: partial(max, v), lambda v: lambda: v])
def test_settings_and_captured_values_count_by_content(pack):
    import pandas as pd
    from scipy.sparse import csr_array

    kinds = (
        lambda c: {"deep": [(c,)]},
        lambda c: np.full((2, 2), c),
        lambda c: csr_array([[0, c]]),
        lambda c: pd.DataFrame({"a": ["text"], "b": [c]}),
        lambda c: argparse.Namespace(c=c),
        lambda c: Holder(np.float32(c)),
    )
    for kind in kinds:
        assert of(pack(kind(1.0))) == of(pack(kind(1.0))) != of(pack(kind(1.5)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float64", "float32", "bfloat16"])
def test_a_local_digest_sees_the_last_bit_of_a_tensor(kind):
    torch = pytest.importorskip("torch")
    one = torch.ones(3, dtype=getattr(torch, kind))
    following = one + torch.finfo(one.dtype).eps
    assert digest(one, local=True) == digest(one.clone(), local=True)
    assert digest(one, local=True) != digest(following, local=True)
    assert digest(one) == digest(np.ones(3))
