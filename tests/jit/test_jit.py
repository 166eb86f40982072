import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import small_kernels
from small_kernels import Terms, mixed, squared
from support import OURS, ROOT, SHARING_CORES, contents

from detmpi.core.paths import kernel_folder
from detmpi.jit import cache, compiler, machine
from detmpi.jit.load import compiled
from detmpi.jit.signature import Signature

TERMS = Terms(np.arange(5, dtype=np.uint16), None, 1.5)
BOUND = squared, TERMS, 3
X = np.linspace(-1, 2, 5)


def test_a_kernel_gives_what_its_python_gives():
    ours, plain = np.zeros((2, 2, 5))
    expected = mixed(squared, TERMS, 3, X, plain, np.uint64(2**64 - 1), 0.3, True)
    assert compiled(mixed, *BOUND)(X, ours, 2**64 - 1, 0.3, True) == expected
    np.testing.assert_array_equal(ours, plain)


def test_arguments_of_another_type_or_size_are_refused():
    call, out = compiled(mixed, *BOUND), np.zeros((1, 5))
    unaligned = np.zeros(41, np.uint8)[1:].view(float)
    others = [X.astype(form) for form in ("f4", "i8", X.dtype.newbyteorder())]
    for x in *others, list(X), None, X[None], np.zeros(10)[::2], unaligned:
        with pytest.raises(TypeError, match="array of float64 for `x`"):
            call(x, out, 0, 1.0, False)
    with pytest.raises(TypeError, match="writable"):
        call(X, np.broadcast_to(X, (1, 5)), 0, 1.0, False)
    for rest in (0, "1", False), (0.5, 1.0, False), (0, 1.0):
        with pytest.raises(TypeError):
            call(X, out, *rest)
    with pytest.raises(ValueError, match="do not fit"):
        call(X[:4], out, 0, 1.0, False)
    assert not out.any()


def test_a_kernel_that_allocates_is_refused():
    with pytest.raises(RuntimeError, match="could not compile allocating"):
        compiled(small_kernels.allocating)


def test_a_compiler_that_has_ended_is_replaced():
    signature = Signature.of(mixed, BOUND)
    symbol = f"mixed_{signature.digest(*machine.context())}"
    process, *_ = compiler._process()
    process.stdin.close()  # it ends as it does when it is idle
    process.wait()
    process.stdin = Path(os.devnull).open("wb")  # noqa: SIM115
    assert symbol.encode() in compiler.build(signature, symbol)


def test_whatever_changes_the_code_changes_its_name(monkeypatch):
    def name(*bound):
        machine.cpu.cache_clear()
        return Signature.of(mixed, bound or BOUND).digest(*machine.context())

    names = [name(), name(squared, TERMS, 3.0)]
    assert name(squared, TERMS._replace(offsets=TERMS.offsets[:2], factor=9.0), BOUND[2]) == name()
    names.append(name(squared, TERMS._replace(offsets=X), BOUND[2]))
    for change in (
        partial(monkeypatch.setattr, small_kernels, "SHIFT", 59),
        partial(monkeypatch.setattr, squared, "__code__", (lambda number: number + 1).__code__),
        partial(monkeypatch.setattr, squared, "__defaults__", (2,)),
        partial(monkeypatch.setitem, vars(squared), "fastmath", ("contract",)),
        partial(monkeypatch.setattr, machine, "_numba", lambda: "another"),
        partial(monkeypatch.setenv, "NUMBA_CPU_FEATURES", "-avx2"),
        partial(monkeypatch.setenv, "NUMBA_CPU_NAME", "another"),
    ):
        change()
        names.append(name())
    machine.cpu.cache_clear()
    assert len(set(names)) == 10


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The signatures that were compiled, by a compiler that takes no time."""
    monkeypatch.setattr(compiler, "build", lambda signature, _: seen.append(signature) or b"code")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("DETMPI_KERNEL_CACHE", str(tmp_path / "cache"))
    seen = []
    return seen


def test_a_damaged_file_is_made_again(builds, tmp_path):
    signature = Signature.of(mixed, BOUND)
    first = cache.machine_code(signature)
    assert (cache.machine_code(signature), len(builds)) == (first, 1)
    [stored] = (tmp_path / "cache").iterdir()
    for damaged in stored.read_bytes()[:-1], b"":
        stored.write_bytes(damaged)
        assert cache.machine_code(signature) == first
    assert len(builds) == 3


def test_without_a_writable_cache_a_host_still_compiles_once(builds, tmp_path, monkeypatch):
    monkeypatch.setenv("DETMPI_KERNEL_CACHE", "/proc/none")
    signature = Signature.of(mixed, BOUND)
    assert cache.machine_code(signature) == cache.machine_code(signature)
    assert len(builds) == 1
    with monkeypatch.context() as later:
        later.setenv("DETMPI_KERNEL_CACHE", str(tmp_path / "later"))
        cache.machine_code(signature)
    assert (len(builds), len(list((tmp_path / "later").iterdir()))) == (1, 1)
    (tmp_path / f"detmpi-{os.getuid()}").chmod(0o777)
    with pytest.raises(OSError, match="others may write"):
        cache.machine_code(signature)
    monkeypatch.setenv("DETMPI_KERNEL_CACHE", str(tmp_path / "cache"))
    assert cache.machine_code(signature) == cache.machine_code(signature)
    assert len(builds) == 2


def test_each_wait_for_the_compiler_can_be_announced_whatever_the_cache_holds(builds):
    told = []
    for bound in BOUND, BOUND, (squared, TERMS, 3.0):
        cache.machine_code(Signature.of(mixed, bound), lambda: told.append(len(builds)))
    assert told == [0, 1]


def test_what_the_compiler_prints_as_it_starts_does_no_harm(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome', flush=True)")
    script = """if True:
        import numpy as np, small_kernels as k
        from detmpi.jit.load import compiled
        compiled(k.mixed, k.squared, k.Terms(np.ones(5), None, 1.0), 2)
    """
    path = os.pathsep.join(map(str, [tmp_path, ROOT / "tests"]))
    OURS.launch(0, "-c", script, env={"PYTHONPATH": path, "DETMPI_KERNEL_CACHE": str(tmp_path)})
    assert len(list(tmp_path.glob("mixed_*.o"))) == 1


def test_a_suspended_compiler_holds_nobody_for_ever(builds, monkeypatch):
    monkeypatch.setattr(cache, "PATIENCE_SECONDS", 0.2)
    signature = Signature.of(mixed, BOUND)
    symbol, _ = cache.machine_code(signature)
    shutil.rmtree(kernel_folder())
    with cache._one_at_a_time(cache._folder_of_host() / f"{symbol}.lock", Path("/none")):
        assert cache.machine_code(signature) == (symbol, b"code")
    assert len(builds) == 2


def test_python_without_asserts_still_gets_a_kernels_checks():
    script = """if True:
        import numpy as np, pytest, small_kernels as k
        from detmpi.jit.load import compiled
        call = compiled(k.mixed, k.squared, k.Terms(np.ones(5), None, 1.0), 2)
        pytest.raises(ValueError, call, np.ones(5), np.ones((1, 4)), 0, 1.0, True)
    """
    OURS.launch(0, "-c", script, env={"PYTHONOPTIMIZE": "1"})


def test_no_rank_imports_numba_and_some_need_no_llvm(tmp_path):
    script = """if True:
        import sys, detmpi
        from detmpi.cli.main import main
        out = sys.argv[1]
        detmpi.train(detmpi.Config(problem="quadratic", method="gd", rounds=2, out=out))
        main(["report", out])
        assert "llvmlite" not in sys.modules
        detmpi.train(detmpi.Config(method="dasha", rounds=2, out=out, force=True))
        assert "llvmlite" in sys.modules and "numba" not in sys.modules
    """
    OURS.launch(0, "-c", script, tmp_path / "r.h5")


@pytest.mark.slow
def test_eight_jobs_on_one_empty_cache_compile_each_kernel_once(tmp_path):
    counter = f"""if True:
        import sys
        def note(event, arguments):
            if event == "pickle.find_class" and arguments[1] == "Signature":
                open({str(tmp_path / "builds")!r}, "a").write("x")
        sys.addaudithook(note)
    """
    (tmp_path / "sitecustomize.py").write_text(counter)
    (work := tmp_path / "work").mkdir()
    (work / "cmath.py").write_text("raise ImportError")  # Numba imports that of Python
    env = OURS.environment(
        DETMPI_KERNEL_CACHE=str(tmp_path / "cache"), PYTHONPATH=str(tmp_path), **SHARING_CORES
    )
    flags = "-m", "detmpi.run", "--method", "det-dasha", "--rounds", 20, "--out"
    commands = [OURS.command(2, *flags, f"{job}.h5") for job in range(8)]
    jobs = [
        subprocess.Popen(
            each, env=env, cwd=work, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        for each in commands
    ]
    assert [job.wait(300) for job in jobs] == [0] * 8
    assert len((tmp_path / "builds").read_text()) == len(list((tmp_path / "cache").iterdir()))
    assert any("compiling kernels" in job.stderr.read() for job in jobs)
    runs = [contents(work / f"{job}.h5")["det-dasha"] for job in range(8)]
    assert len({run["x"].tobytes() for run in runs}) == 1


@pytest.mark.slow
def test_the_kernels_stay_in_bounds_and_are_right_on_the_plainest_cpu():
    tests = "problems/test_kernels.py", "compress", "data/test_libsvm.py"
    env = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CPU_NAME": "generic"}
    paths = [ROOT / "tests" / name for name in tests]
    OURS.launch(0, "-m", "pytest", "-q", "-n", 2, *paths, env=env, cwd=ROOT, timeout=900)
