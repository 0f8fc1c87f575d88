# A torchao quantizer that marks the inputs and the output of each linear layer as int8.
from torch import int8, ops, per_tensor_affine
from torchao.quantization.pt2e import MinMaxObserver, quantizer

INT8 = quantizer.QuantizationSpec(int8, MinMaxObserver, -128, 127, per_tensor_affine)


class CtoyQuantizer(quantizer.Quantizer):
    def annotate(self, model):
        for node in model.graph.find_nodes(op="call_function", target=ops.aten.linear.default):
            inputs = dict.fromkeys(node.args[:2], INT8)  # the bias stays in fp32
            node.meta["quantization_annotation"] = quantizer.QuantizationAnnotation(inputs, INT8)
        return model

    def validate(self, model):
        """Every annotation above has a rule, so there is nothing to refuse."""
