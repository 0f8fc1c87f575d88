"""Tests of the Qualcomm backend."""
