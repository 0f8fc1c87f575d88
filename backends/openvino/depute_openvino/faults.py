"""Ops that OpenVINO converts, but then computes differently from PyTorch."""

from torch.fx import Node


def fault_in(node: Node) -> str | None:
    """Return why OpenVINO would get this op wrong, or None."""
    return None
