"""The contract between depute and its backends. Importing it does not import torch."""

from depute._lazy import lazy_exports
from depute.errors import Unsupported
from depute.plugins.backend import Backend, Context
from depute.plugins.contract import (
    CompileSpec,
    Declined,
    DelegationSpec,
    Partition,
    Partitioner,
    PartitionResult,
    Preprocess,
    PreprocessResult,
    target_runtime,
)
from depute.plugins.discovery import broken, find, installed, partitioner, register, unregister
from depute.plugins.hookspecs import BackendInfo, Cost, hookimpl
from depute.plugins.stored import Blob, blobs

__all__ = [
    "Backend",
    "BackendInfo",
    "Blob",
    "CompileSpec",
    "Context",
    "Cost",
    "Declined",
    "DelegationSpec",
    "Partition",
    "PartitionResult",
    "Partitioner",
    "Preprocess",
    "PreprocessResult",
    "Unsupported",
    "blobs",
    "broken",
    "find",
    "hookimpl",
    "installed",
    "lazy_exports",
    "partitioner",
    "register",
    "target_runtime",
    "unregister",
]
