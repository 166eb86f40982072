from support import OURS

SLOWED = """
import sys, time
from detmpi.cli.main import main
from detmpi.comm.mpi import MPI
from detmpi.problems.linear import Logistic

gradients = Logistic.gradients
if MPI.COMM_WORLD.rank == 2:
    Logistic.gradients = lambda self, x: time.sleep(0.005) or gradients(self, x)
sys.exit(main("run --data synthetic:99 --method dasha --rounds 100 --out r.h5".split()))
"""


def test_a_rank_that_is_slowed_on_purpose_is_named(tmp_path, report):
    OURS.launch(3, "-c", SLOWED, cwd=tmp_path)
    [entry] = report(tmp_path / "r.h5")["contests"][0]["entries"]
    [run] = entry["runs"]
    assert run["slow_ranks"][0]["rank"] == 2
    assert run["slow_ranks"][0]["times_usual"] > 3
