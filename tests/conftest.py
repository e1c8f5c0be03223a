import os
import signal

import pytest

pytest.register_assert_rewrite("support")

from support import THREADS, seeds  # noqa: E402

# Frameworks that each start a spinning thread per core slow one another down badly.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, str(THREADS))

os.environ.setdefault("TSAN_OPTIONS", "atexit_sleep_ms=0")  # by default a second for each run

# A shell ignores Ctrl-C in what it starts in the background, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def keep_seeds(request):
    """Keeps the small inputs of each test in $TENSORPRESS_SEEDS, for the fuzzers to start from."""
    wanted = "tmp_path" in request.fixturenames and os.environ.get("TENSORPRESS_SEEDS")
    folder = wanted and request.getfixturevalue("tmp_path")
    yield
    if wanted:
        seeds.collect(folder, wanted)
