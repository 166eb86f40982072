"""docs/tutorial.md, after its installation."""

import os
import re
import shutil
import subprocess

import pytest
from support import OURS, ROOT

from detmpi.data import known


def follow(data, folder):
    """Save each program under the name in its first line; give what the commands print."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    shutil.copy(data, folder / "a1a")
    for program in (text for kind, text in blocks if kind == "python"):
        (folder / program.split()[1]).write_text(program)
    done = subprocess.run(
        ["bash", "-ec", "".join(text for kind, text in blocks if kind == "sh")],
        cwd=folder,
        env=OURS.environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for figure in "figures/grad_norm2-by-client_bytes.pdf", "gap.pdf":
        assert (folder / figure).read_bytes().startswith(b"%PDF")
    assert "heavy:HeavyBall beta=0.95" in (folder / "race.html").read_text()
    assert (folder / "table.tex").read_text().count("\nHeavy ball") == 1
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_runs(small, tmp_path):
    """On a1a, where it is at hand, what the tutorial says of the results is checked too."""
    a1a = known.find("a1a") if os.environ.get("DETMPI_DATA") else None
    printed = follow(a1a or small[0], tmp_path)
    assert re.search(r"^0\.95 +\d+ ", printed, re.MULTILINE)
    if not a1a:
        return
    assert "Cheapest for a client: det-qn" in printed
    assert re.search(r"^gd .* not reached", printed, re.MULTILINE)
    assert re.search(
        r"^heavy:HeavyBall beta=0.95 .*no guarantee +[0-9.]+ kB", printed, re.MULTILINE
    )
