"""Tests of quantization, after training and during it."""
