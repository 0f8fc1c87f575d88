"""Writes dispatches as a blob, and their weights as named data."""

import hashlib
from collections.abc import Iterable
from typing import Any

import torch

from depute.format import flatbuffer
from depute.format.envelope import Envelope
from depute.plugins import PreprocessResult
from depute_vulkan import schema
from depute_vulkan.emitter import Dispatch
from depute_vulkan.sizes import Sizes
from depute_vulkan.views import Storage, View


class Writer:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._storages: dict[Storage, int] = {}
        self._named_data: dict[str, Any] = {}

    def result(
        self, inputs: list[View | None], outputs: list[View], dispatches: list[Dispatch]
    ) -> PreprocessResult:
        arguments = [
            [self._use(v.storage, v.shape) if v else self._use(None, ()) for v in side]
            for side in (inputs, outputs)
        ]
        written = list(map(self._dispatch, dispatches))
        sizes = [int(number) for entry in self._sizes.entries for number in entry]
        storages = list(map(self._describe, self._storages))
        root = schema.Blob(sizes, storages, arguments[0], arguments[1], written)
        blob = Envelope("body checksum").seal(flatbuffer.encode(root, schema.IDENTIFIER))
        handles = {index: sorted(dispatch.handles) for index, dispatch in enumerate(dispatches)}
        return PreprocessResult(blob, self._named_data, handles)

    def _numbers(self, numbers: Iterable[Any]) -> list[int]:
        return list(map(self._sizes.compile, numbers))

    def _index(self, storage: Storage | None) -> int:
        return self._storages.setdefault(storage, len(self._storages)) if storage else schema.NONE

    def _use(self, storage: Storage | None, numbers: Iterable[Any]) -> schema.Use:
        return schema.Use(self._index(storage), self._numbers(numbers))

    def _dispatch(self, dispatch: Dispatch) -> schema.Dispatch:
        kernel, chain = dispatch.kernel, dispatch.chain
        return schema.Dispatch(
            shader=kernel.shader,
            origin=kernel.origin,
            operands=[self._use(view.storage, view.walk()) for view in chain.operands],
            result=self._use(dispatch.result.storage, dispatch.result.walk()),
            input_texture=self._index(kernel.texture),
            result_texture=self._index(dispatch.texture),
            first_slot=len(kernel.operands),
            code=chain.code,
            result_register=chain.result_register,
            constants=self._numbers(chain.constants),
            options=list(map(int, kernel.options)),
            params=self._numbers(kernel.params),
            count=self._sizes.compile(kernel.count),
        )

    def _describe(self, storage: Storage) -> schema.Storage:
        role, key = schema.Role.TEXTURE if storage.extent else schema.Role.SCRATCH, ""
        if storage.data is not None:
            role = schema.Role.STATE if storage.state else schema.Role.WEIGHT
            stored = torch.int32 if storage.dtype.itemsize == 1 else storage.dtype
            data = storage.data.detach().to(stored).contiguous().numpy().reshape(-1).view("uint8")
            if data.size and (not storage.state or data.any()):
                key = hashlib.sha256(data).hexdigest()
                self._named_data[key] = data
        dtype = schema.DTYPES.index(storage.dtype)
        return schema.Storage(dtype, role, storage.count, key, storage.state, list(storage.extent))
