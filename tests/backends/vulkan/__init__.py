"""Tests of the Vulkan backend."""
