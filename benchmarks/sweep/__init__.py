"""Times single ops against eager PyTorch, at the shapes and arguments of real models."""
