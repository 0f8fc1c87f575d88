"""A backend that takes everything and runs it with PyTorch, to show that every case can pass."""

import hashlib
import io
import pickle

import torch
import torch.utils._pytree as pytree
from torch.fx.node import map_aggregate, map_arg
from torchao.quantization.pt2e import MinMaxObserver, quantizer

import depute
from depute.graph import constant_of, operators
from depute.plugins import Backend, BackendInfo, Partitioner, Preprocess, PreprocessResult

INT8 = quantizer.QuantizationSpec(torch.int8, MinMaxObserver, -128, 127, torch.per_tensor_affine)


class Everything(Partitioner):
    backend_id = "OracleBackend"

    def supports(self, node):
        return True


class Slot:
    def __init__(self, node):
        self.name = node.name


class Writer(Preprocess):
    def preprocess(self, exported_program, compile_specs):
        steps = []
        for node in exported_program.graph.nodes:
            target = (
                str(node.target) if isinstance(node.target, torch._ops.OpOverload) else node.target
            )
            if (weight := constant_of(node)) is not None:
                data = weight.contiguous().flatten().view(torch.uint8).tolist()
                steps.append((node.name, "weight", weight.dtype, (data, tuple(weight.shape))))
            elif node.op == "placeholder":
                steps.append((node.name, node.op, getattr(node.meta["val"], "dtype", None), ()))
            else:
                steps.append((node.name, node.op, target, map_arg((node.args, node.kwargs), Slot)))
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.fast = True  # with no memo, equal values give equal bytes
        pickler.dump(steps)
        return PreprocessResult(hashlib.sha256(file.getvalue()).digest() + file.getvalue())


class Reader(Backend):
    def init(self, blob, compile_specs, context):
        if hashlib.sha256(blob[32:]).digest() != blob[:32]:
            raise depute.LoadError("damaged")
        return pickle.loads(blob[32:])

    def execute(self, steps, inputs, outputs):
        values, given = {}, iter(inputs)
        for name, kind, target, arguments in steps:
            if kind == "weight":
                data, shape = arguments
                values[name] = torch.tensor(data, dtype=torch.uint8).view(target).view(shape)
                continue
            if kind == "placeholder":
                values[name] = torch.tensor(next(given), dtype=target) if target else next(given)
                continue
            args, kwargs = map_aggregate(
                arguments, lambda x: values[x.name] if isinstance(x, Slot) else x
            )
            if kind == "output":
                outputs[:] = [
                    y.float().numpy() if y.dtype == torch.bfloat16 else y for y in args[0]
                ]
                continue
            if isinstance(target, str):
                namespace, op, overload = target.split(".")
                target = getattr(getattr(getattr(torch.ops, namespace), op), overload)
            result = target(*args, **kwargs)
            values[name] = pytree.tree_map_only(torch.Tensor, torch.Tensor.contiguous, result)


class Int8(quantizer.Quantizer):
    """Every floating input and output of every op, but for the statistics of a batch norm."""

    def annotate(self, model):
        def floating(node):
            return getattr(node.meta.get("val"), "dtype", None) == torch.float32

        for node in operators(model.graph):
            inputs = node.all_input_nodes[: 1 if "batch_norm" in str(node.target) else None]
            node.meta["quantization_annotation"] = quantizer.QuantizationAnnotation(
                dict.fromkeys(filter(floating, inputs), INT8), INT8 if floating(node) else None
            )
        return model

    def validate(self, model):
        pass


INFO = BackendInfo(
    name="oracle",
    version="1",
    ids=["OracleBackend"],
    partitioner=Everything,
    preprocess=Writer,
    quantizer=Int8,
    backend=Reader,
)
