"""The Vulkan partitioner, and the passes that run before lowering."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from depute import ExportError
from depute.graph.passes import fold_batch_norm
from depute.partitioners import RulePartitioner, RulePreprocess
from depute.plugins import CompileSpec, Partitioner
from depute_vulkan.plugin import BACKEND_ID
from depute_vulkan.rules import rules


class VulkanPartitioner(RulePartitioner):
    """Delegates to the GPU every op that has a shader, subject to `only_ops` and `skip_ops`.

    `fp16` stores float32 weights and intermediates as float16, unless that cannot hold them.
    `textures` keeps the images between convolutions in textures. `max_binding_bytes` is the
    `maxStorageBufferRange` of the target devices. Its default is the least that Vulkan guarantees.
    """

    backend_id = BACKEND_ID
    holds_state = mixed_precision = True
    rules = rules
    # Export adds no run-time checks for fp16 overflow. They run on the CPU, so they would copy
    # tensors that the caller keeps in device memory.
    checks_overflow = False

    def __init__(
        self,
        *,
        fp16: bool = False,
        textures: bool = False,
        max_binding_bytes: int = 1 << 27,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        if not isinstance(max_binding_bytes, int) or not 16 <= max_binding_bytes < 1 << 32:
            raise ExportError(
                f"max_binding_bytes is {max_binding_bytes!r}; give an int from 16 to 2**32 - 1"
            )
        self.fp16 = bool(fp16)
        settings = {"fp16": self.fp16, "textures": bool(textures), "binding": max_binding_bytes}
        self.compile_specs = [CompileSpec(key, b"%d" % value) for key, value in settings.items()]

    def variants(self) -> Mapping[str, Callable[[], Partitioner]]:
        return {
            "fp16": functools.partial(VulkanPartitioner, fp16=True),
            "textures": functools.partial(VulkanPartitioner, textures=True),
        }


class VulkanPreprocess(RulePreprocess):
    rules = rules
    passes = (fold_batch_norm,)
