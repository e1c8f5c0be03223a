import os

import pytest

pytest.register_assert_rewrite("support")

from support import THREADS  # noqa: E402

# Frameworks that each start a spinning thread per core slow one another down badly.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, str(THREADS))
