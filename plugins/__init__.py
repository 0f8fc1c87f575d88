"""The API that backend plugins implement, and plugin discovery. It does not import torch."""

from typing import TYPE_CHECKING

from depute._lazy import lazy_exports
from depute.errors import Unavailable, Unsupported
from depute.plugins.backend import Backend, Context
from depute.plugins.blob_reader import Blob, blobs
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
from depute.plugins.options import Option
from depute.report import readable_size

if TYPE_CHECKING:
    from depute.plugins.worker import ToolFailed, Worker

__all__ = [
    "Backend",
    "BackendInfo",
    "Blob",
    "CompileSpec",
    "Context",
    "Cost",
    "Declined",
    "DelegationSpec",
    "Option",
    "Partition",
    "PartitionResult",
    "Partitioner",
    "Preprocess",
    "PreprocessResult",
    "ToolFailed",
    "Unavailable",
    "Unsupported",
    "Worker",
    "blobs",
    "broken",
    "find",
    "hookimpl",
    "installed",
    "lazy_exports",
    "partitioner",
    "readable_size",
    "register",
    "target_runtime",
    "unregister",
]

# These are imported lazily, because running a model does not need them.
__getattr__ = lazy_exports(__name__, {"ToolFailed": ".worker", "Worker": ".worker"})
