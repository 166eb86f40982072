"""The kernels are right under any compiler flags, or they are not used."""

import json
import shutil
import sys

import pytest
from support import OURS, ROOT, contents

from detmpi import native

PROBE = """
import json
from detmpi import native
print(json.dumps([native.describe(), native.fault, float.fromhex("0x1p-1070") / 2 > 0]))
"""
JOB = {"data": "synthetic:2048", "method": "det-gd", "rounds": 30}


@pytest.fixture
def source(tmp_path):
    """A copy of the project, without its compiled kernels."""
    unbuilt = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "src/detmpi", tmp_path / "src/detmpi", ignore=unbuilt)
    for name in "setup.py", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def python(source, *arguments, **env):
    env |= {"PYTHONPATH": str(source / "src"), "DETMPI_KERNEL": ""}
    return OURS.launch(0, *arguments, env=env, cwd=source, timeout=600).stdout


def probe(source):
    """The kernel, the fault, and whether the process still has subnormal numbers."""
    return json.loads(python(source, "-c", PROBE))


def build_with_fast_math(source):
    pytest.importorskip("setuptools")
    if not native.kernels:
        pytest.skip("installed without a compiler")
    python(source, "setup.py", "build_ext", "--inplace", CFLAGS="-Ofast -ffast-math")


def assert_right_loss(source, train):
    flags = [f"--{name}={value}" for name, value in JOB.items()]
    python(source, "-m", "detmpi.run", *flags, "--out", "theirs.h5")
    theirs, ours = contents(source / "theirs.h5"), train(**JOB)
    assert theirs["det-gd"]["loss"] == pytest.approx(ours["det-gd"]["loss"], rel=1e-13)


def test_kernels_that_are_missing_or_cannot_load_leave_the_twin_and_a_reason(source):
    kernel, fault, _ = probe(source)
    assert (kernel, "not built" in fault) == ("scipy", True)
    (source / "src/detmpi/native/_kernels.so").write_bytes(b"built for another machine")
    kernel, fault, _ = probe(source)
    assert (kernel, "cannot be loaded" in fault, "_kernels.so" in fault) == ("scipy", True, True)


@pytest.mark.slow
def test_a_build_with_fast_math_is_right(source, train):
    build_with_fast_math(source)
    assert probe(source) == [native.describe(), None, True]
    assert "skipped" not in python(
        source, "-m", "pytest", "-q", ROOT / "tests/compress/test_against_plain.py"
    )
    assert_right_loss(source, train)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="relies on what gcc makes of -ffast-math")
def test_a_build_that_ignores_our_flags_is_found_out(source, train):
    script = source / "setup.py"
    script.write_text(script.read_text().replace('"-fno-fast-math", "-fno-unsafe-', '"-funsafe-'))
    build_with_fast_math(source)
    kernel, fault, _ = probe(source)
    assert (kernel, "wrong values" in fault) == ("scipy", True)
    assert_right_loss(source, train)
