"""Decides what runs each op: a backend, a portable kernel, or a kernel of ExecuTorch's runtime."""
