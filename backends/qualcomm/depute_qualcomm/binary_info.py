"""Reads the metadata of a QNN context binary, by calling Qualcomm's libQnnSystem.

The onnxruntime-qnn wheel has no headers, so the numbers here are offsets in the structs of
QnnSystemContext.h and QnnTypes.h. Those structs are versioned, and fixed within a version.
"""

import ctypes
import struct
from pathlib import Path
from typing import Any

_GRAPH_SIZE, _TENSOR_SIZE = 88, 144


def _number(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


def _pointer(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _text(address: int) -> str:
    return ctypes.string_at(_pointer(address)).decode()


def _items(address: int, size: int) -> list[int]:
    """Return the address of each item of a C array whose items have `size` bytes.

    The array's count is at `address`, and the pointer to its items is 8 bytes later.
    """
    return [_pointer(address + 8) + size * index for index in range(_number(address))]


def _tensor(address: int) -> tuple[str, int, list[int], float, int]:
    """Return a tensor's name, Qnn_DataType_t, sizes, scale and zero point."""
    defined, encoding, scale, offset = struct.unpack("IIfi", ctypes.string_at(address + 40, 16))
    if (defined, encoding) != (1, 0) or offset > 0:
        scale, offset = 0.0, 0
    sizes = list(map(_number, _items(address + 80, 4)))
    return _text(address + 16), _number(address + 32), sizes, scale, -offset


def describe(folder: str) -> tuple[int, dict[str, Any]]:
    """Return the chip that `folder`/context.bin is for, and each graph's inputs and outputs.

    The chip is a Qnn_SocModel_t, or 0 if the binary does not name one.
    """
    import onnxruntime_qnn as qnn

    library = ctypes.CDLL(str(Path(qnn.get_qnn_htp_path()).with_name("libQnnSystem.so")))
    providers, handle, info, unused = (ctypes.pointer(ctypes.c_uint64()) for _ in range(4))
    library.QnnSystemInterface_getProviders(providers, unused)

    def call(place: int, *arguments: Any) -> int:
        kind = ctypes.CFUNCTYPE(ctypes.c_uint64, *[ctypes.c_void_p] * len(arguments))
        return int(kind(_pointer(_pointer(providers[0]) + 32 + 8 * place))(*arguments))

    binary = Path(folder, "context.bin").read_bytes()
    if call(0, handle) or call(1, handle[0], binary, len(binary), info, unused):
        raise ValueError("Qualcomm's library does not know it as a context binary")
    if (version := _number(info[0])) > 3:
        raise ValueError(f"its description has version {version}, and only 1 to 3 are known")
    graphs = {
        _text(graph + 8): [list(map(_tensor, _items(graph + at, _TENSOR_SIZE))) for at in (16, 32)]
        for graph in _items(info[0] + (96 if version == 3 else 120), _GRAPH_SIZE)
    }
    return _number(info[0] + 136) if version == 3 else 0, graphs
