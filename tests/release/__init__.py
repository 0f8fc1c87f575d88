"""Tests of what is shipped: the pinned public surface, the wheels and the manual."""
