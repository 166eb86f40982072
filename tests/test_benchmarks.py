"""Every benchmark still runs, at a tiny size."""

import re

import common
import pytest
from support import OURS, ROOT, SHARING_CORES

SOURCES = {path.stem: path.read_text() for path in sorted((ROOT / "bench").glob("*.py"))}
SCRIPTS = [name for name, source in SOURCES.items() if '__name__ == "__main__"' in source]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_benchmark_runs(name, tmp_path):
    tiny = SHARING_CORES | {"DETMPI_BENCH_TINY": "1"}
    script = ROOT / "bench" / f"{name}.py"
    done = OURS.launch(0, script, status=None, env=tiny, cwd=tmp_path, timeout=300)
    if done.returncode == common.SKIPPED:
        pytest.skip(done.stderr.splitlines()[-1])
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout


def test_every_other_file_is_used_by_a_benchmark():
    scripts = "\n".join(SOURCES[name] for name in SCRIPTS)
    for name in SOURCES.keys() - SCRIPTS:
        assert re.search(rf'^(import|from) {name}\b|"{name}\.py"', scripts, re.MULTILINE), name
