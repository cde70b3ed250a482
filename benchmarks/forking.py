"""Runs a rival's script with forked workers, as ours are: `forking.py SCRIPT ARGUMENT...`."""

import multiprocessing
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork")
    sys.argv.pop(0)
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
