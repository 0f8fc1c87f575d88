"""Chooses the ops that OpenVINO takes, and stores each partition as an OpenVINO model."""

import hashlib
import struct
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from depute import ExportError
from depute.format.envelope import Envelope
from depute.graph import base_name
from depute.graph.passes import fold_batch_norm
from depute.partitioners import GraphPartitioner, GraphPreprocess, Subgraph
from depute.plugins import CompileSpec, Declined, PreprocessResult
from depute_openvino import conversion, corrections
from depute_openvino.faults import fault_in
from depute_openvino.nan_checks import add_nan_checks
from depute_openvino.plugin import BACKEND_ID, DEVICES
from depute_openvino.sdk import ov


class OpenVINOPartitioner(GraphPartitioner):
    """Hands OpenVINO every op that it can convert, as far as `only_ops` and `skip_ops` allow.

    `device` is "CPU", "GPU" or "NPU", and need not be on this machine. With `fp16`, a GPU computes
    in fp16. An NPU always does, and takes only static shapes.
    """

    backend_id = BACKEND_ID
    holds_state = True

    def __init__(
        self,
        device: str = "CPU",
        *,
        fp16: bool = False,
        only_ops: Iterable[Any] | None = None,
        skip_ops: Iterable[Any] = (),
    ) -> None:
        super().__init__(only_ops=only_ops, skip_ops=skip_ops)
        self.chip = str(device).upper()
        if self.chip not in DEVICES:
            raise ExportError(f"the device {device!r} is unknown. Give {', '.join(DEVICES)}")
        if fp16 and self.chip == "CPU":
            raise ExportError('fp16 is for a GPU. Give device="GPU", or drop it')
        self.fp16, self.dynamic_shapes = bool(fp16) or self.chip == "NPU", self.chip != "NPU"
        settings = {"device": self.chip, "precision": "f16" if self.fp16 else "f32"}
        self.compile_specs = [CompileSpec(key, text.encode()) for key, text in settings.items()]

    def supports(self, node: Node) -> bool | Declined:
        if why := fault_in(node):
            # Do not decompose a linear layer, since OpenVINO would fuse its ops again.
            return Declined(why, offer_pieces=base_name(node) != "linear")
        return super().supports(node)

    def check(self, subgraph: Subgraph) -> None:
        conversion.check_on_cpu(conversion.convert(subgraph))


class OpenVINOPreprocess(GraphPreprocess):
    passes = (fold_batch_norm,)

    def compile(self, subgraph: Subgraph, compile_specs: Sequence[CompileSpec]) -> PreprocessResult:
        """Convert a partition, and serialize it as a list of size-prefixed strings.

        The strings are the device, the precision, the model's XML, and the key of its weights in
        the file's named data. For each mutable buffer, its name and the key of its initial value
        follow.
        """
        model, named = conversion.convert(subgraph), {}
        conversion.drop_tensor_names(model)
        unbounded = add_nan_checks(model, len(model.get_parameters()) - len(subgraph.states))
        corrections.keep_infinite_extremes(model, unbounded)
        corrections.keep_apart_from_quantization(model)
        corrections.spread_nan_in_softmax(model, unbounded)
        corrections.keep_softplus_positive(model)
        corrections.separate_tied_weights(model)
        handles = conversion.name_by_handles(model)

        def stored(data: bytes) -> bytes:
            named[key := hashlib.sha256(data).hexdigest()] = data
            return key.encode()

        with tempfile.TemporaryDirectory() as folder:
            xml, weights = Path(folder, "model.xml"), Path(folder, "model.bin")
            ov.serialize(model, xml, weights)
            strings = [spec.value for spec in compile_specs]
            strings += [xml.read_bytes(), stored(weights.read_bytes())]
        for state in subgraph.states:
            initial = state.initial.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
            strings += [state.name.encode(), stored(initial)]
        body = b"".join(struct.pack("<I", len(text)) + text for text in strings)
        blob = Envelope(magic=b"DOV1").seal(body)
        return PreprocessResult(blob, named, {handle: [handle] for handle in sorted(handles)})
