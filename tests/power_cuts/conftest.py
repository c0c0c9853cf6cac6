import shutil
import sys

import pytest

from support import ROOT, missing

sys.path.append(str(ROOT))  # The harness is in `benchmarks`, which is not installed.


@pytest.fixture(autouse=True)
def _strace():
    if not shutil.which("strace"):
        missing("It needs strace")
