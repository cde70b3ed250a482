"""Runs one of timm's scripts, unmodified, with our models registered.

    python train_scripts/timm_script.py pytorch-image-models/validate.py --model eca_resnet50 ...

`train.py` does not need this: it imports what a recipe's `device_modules` names.
"""

import runpy
import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.argv.pop(0)
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)  # The script's own timm.
    import_module("timm_sattn")
    runpy.run_path(sys.argv[0], run_name="__main__")
