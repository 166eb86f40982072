"""`python -m detmpi.run` is `python -m detmpi run`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv.insert(1, "run")
    runpy.run_module("detmpi", run_name="__main__")
