import pytest

from tests.platforms.torch_releases import assert_pass, with_torch


@pytest.mark.slow
def test_files_go_both_ways():
    settings = with_torch("2.15.0", "executorch==1.6.0")
    files = """backends/xnnpack/test_interchange kernels/test_executorch kernels/test_nn_executorch
        llm/test_executorch_files quantizers/test_executorch"""
    assert_pass(settings, *(f"tests/{name}.py" for name in files.split()))
