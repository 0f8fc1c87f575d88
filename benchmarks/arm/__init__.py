"""Measures aarch64 without an Arm machine: instruction counts under QEMU, and modelled cycles."""
