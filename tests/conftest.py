import os
import sys
from pathlib import Path

import pytest

# For depute-run, and for the flatc that ExecuTorch's exporter calls.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
