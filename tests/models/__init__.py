"""Tests of whole, well-known architectures."""
