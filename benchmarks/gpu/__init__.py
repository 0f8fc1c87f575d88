"""Times the Vulkan backend beside eager PyTorch on the same GPU."""
