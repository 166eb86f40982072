"""A report on generated full timings, 1,024 ranks by 10,000 rounds: python bench/large_report.py"""

import tempfile
from multiprocessing import get_context
from pathlib import Path

import common
import many_ranks

from detmpi.core.formatting import size

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        result, page = Path(folder, "large.h5"), Path(folder, "large.html")
        # In a process of its own, since the report would inherit this one's peak memory.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(
                many_ranks.generate,
                (result, common.sized(1024, many_ranks.RANKS)),
                {"summarised": False, "method": "det-dasha"},
            )
        print(common.hardware())
        print(many_ranks.report(result, "--html", page))
        print(f"file {size(result.stat().st_size)}, page {size(page.stat().st_size)}")
