import functools
import gc
import logging
import os
import sys
from pathlib import Path

import pytest

from tests.helpers.cross import aarch64_runner  # noqa: F401

# For depute-run, and for the flatc that ExecuTorch's exporter calls.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Given one of pytest's handlers, torch would serialize every graph that it traces.
logging.getLogger("torch.__trace").addHandler = lambda handler: None


def pytest_collection_finish():
    """The collector would otherwise scan the millions of objects of torch and the SDKs for ever."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


@pytest.fixture(autouse=True, scope="session")
def cache_folder(tmp_path_factory):
    """Keeps the backends' compiled models out of the user's own cache."""
    os.environ["DEPUTE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def steady_pytorch():
    """That module makes PyTorch's first answers as exact as its later ones."""
    import depute.verify.tolerance  # noqa: F401


@pytest.fixture(autouse=True, scope="session")
def quick_op_listing():
    """PyTorch looks up its composite ops many times per export. Repeat that only for new ops."""
    import torch._export.utils as utils

    listed = functools.cache(lambda _, original=utils._materialize_cpp_cia_ops: original())
    names = utils.torch._C._dispatch_get_registrations_for_dispatch_key
    utils._materialize_cpp_cia_ops = lambda: listed(len(names("CompositeImplicitAutograd")))


@pytest.fixture(autouse=True)
def seeded():
    import torch

    torch.manual_seed(0)
