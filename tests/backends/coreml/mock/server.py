"""The mock's Python side, which compiles, describes and evaluates packages for client.cpp."""

import contextlib
import functools
import hashlib
import json
import shutil
import socketserver
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from depute_coreml.package import _model_class
from depute_coreml.stand_in import StandIn

# ArrayFeatureType's numbers in Model.proto are also those of MLMultiArrayDataType.
DTYPES = {0x10010: "f2", 0x10020: "f4", 0x10040: "f8", 0x20020: "i4"}
FIRST_IOS = {6: 15, 7: 16, 8: 17, 9: 18, 10: 26}  # by the package's specification version
UNSPECIFIED, ENUMERATED, RANGE = 1, 2, 3


def words(sizes: Iterable[int]) -> str:
    return " ".join(map(str, sizes))


def read_spec(path: Path) -> Any:
    return _model_class().FromString(path.read_bytes())


@functools.lru_cache(maxsize=8)
def open_model(path: Path) -> tuple[Any, StandIn]:
    spec, weights = read_spec(path / "model.mlmodel"), path / "weights/weight.bin"
    package: Any = SimpleNamespace(
        spec=spec,
        inputs=[feature.name for feature in spec.description.input],
        outputs=[feature.name for feature in spec.description.output],
        weights=memoryview(weights.read_bytes() if weights.exists() else b""),
    )
    context: Any = SimpleNamespace(event=lambda *_: contextlib.nullcontext())
    return spec, StandIn(package, context)


def constraint_of(array: Any) -> tuple[int, list[Iterable[int]]]:
    if ranges := array.shapeRange.sizeRanges:
        return RANGE, [[r.lowerBound for r in ranges], [r.upperBound for r in ranges]]
    listed = [item.shape for item in array.enumeratedShapes.shapes]
    return (ENUMERATED, listed or [array.shape]) if array.shape else (UNSPECIFIED, [])


class Handler(socketserver.StreamRequestHandler):
    server: "Server"

    def handle(self) -> None:
        request = []
        while size := self.rfile.read(8):
            request.append(self.rfile.read(int.from_bytes(size, "little")))
        try:
            reply = ["", *getattr(self, request[0].decode())(*request[1:])]
        except Exception as error:
            reply = [f"{type(error).__name__}: {error}"]
        for field in reply:
            data = field if isinstance(field, bytes) else str(field).encode()
            self.wfile.write(len(data).to_bytes(8, "little") + data)

    def sha256(self, data: bytes) -> Iterator[bytes]:
        yield hashlib.sha256(data).digest()

    def compile(self, source: bytes, ios: bytes) -> Iterator[Path]:
        package = Path(source.decode())
        assert package.suffix == ".mlpackage"
        manifest = json.loads((package / "Manifest.json").read_text())
        root = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]
        model = package / "Data" / root["path"]
        if (needed := FIRST_IOS[read_spec(model).specificationVersion]) > float(ios):
            raise ValueError(f"The model needs iOS {needed}")
        # copytree fails if the name is taken, as by another compilation or one that was not moved.
        yield shutil.copytree(model.parent, self.server.temporary / f"{package.stem}.mlmodelc")

    def describe(self, path: bytes) -> Iterator[object]:
        compiled = Path(path.decode())
        assert compiled.suffix == ".mlmodelc"
        description = read_spec(compiled / "model.mlmodel").description
        for role in ("input", "output", "state"):
            for feature in getattr(description, role):
                kind = feature.type
                array = kind.stateType.arrayType if role == "state" else kind.multiArrayType
                constraint, shapes = constraint_of(array)
                yield from (role, feature.name, array.dataType, words(array.shape), constraint)
                yield "\n".join(map(words, shapes))

    def predict(self, path: bytes, *fields: bytes) -> Iterator[object]:
        spec, engine = open_model(Path(path.decode()))
        given = {}
        for at in range(0, len(fields), 4):
            name, kind, shape, data = fields[at : at + 4]
            array = np.frombuffer(data, DTYPES[int(kind)])
            given[name.decode()] = array.reshape([int(size) for size in shape.split()])
        states = [feature.name for feature in spec.description.state]
        for state in states:
            engine.write_state(state, given.pop(state))
        results = engine.predict(given) | {state: engine.read_state(state) for state in states}
        kinds = {x.name: x.type.multiArrayType.dataType for x in spec.description.output}
        kinds |= {x.name: x.type.stateType.arrayType.dataType for x in spec.description.state}
        for output, result in results.items():
            yield from (output, kinds[output], words(result.shape))
            yield result.astype(DTYPES[kinds[output]]).tobytes()


class Server(socketserver.UnixStreamServer):
    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder / "socket"), Handler)
        # Stands for the system's temporary folder, in which Core ML leaves compiled models.
        self.temporary = folder / "compiled"
        self.temporary.mkdir()


@contextlib.contextmanager
def serving() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
