"""Compiles the Vulkan backend's hot shaders for real GPUs, with no GPU, and reports on the code."""
