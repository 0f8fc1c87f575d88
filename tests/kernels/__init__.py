"""Tests of the portable kernels against eager PyTorch."""
