"""What verify does in quantization mode, with h5py and numpy."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np

TOLERANCES = {"weights": (0, 1), "scale": (1e-5, 1e-5), "zero_point": (0, 1)}

failures = 0
with h5py.File(sys.argv[1]) as dump:
    for name in dump:
        path = Path(sys.argv[2], f"{name}.json")
        if not path.is_file():
            continue
        print("Compare", name)
        for key, wanted in json.loads(path.read_text()).items():
            got, (rtol, atol) = dump[name][key][()], TOLERANCES[key]
            failures += not np.allclose(
                got, wanted, rtol, 5 if key == "weights" and got.dtype == "i8" else atol
            )
sys.exit(failures)
