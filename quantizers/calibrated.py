"""A calibrated model. It can keep layers in floating point to reach a minimum SNR (the floor)."""

import copy
from collections.abc import Callable, Container, Mapping, Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from depute.compiler.capture.buffers import FROZEN_BUFFERS, identity
from depute.compiler.capture.program_inputs import weights_of
from depute.compiler.locking import exclusive
from depute.graph.nodes import module_of
from depute.graph.quantization import is_quantize
from depute.quantizers.attributes import add_buffer, evaluate
from depute.quantizers.mutation import loose_views_to_copies
from depute.quantizers.samples import SampleLog
from depute.quantizers.sensitivity import AccuracyReport, Sensitivity, with_only
from depute.report import Agreement, LayerLoss
from depute.verify import metrics
from depute.verify.failure import failure
from depute.verify.loss import DEFAULT_FLOOR_DB, LOWERING_ALLOWANCE_DB, Baseline, Samples, kept_note
from depute.verify.reference import Reference
from depute.verify.trials import Trial

# If the example input is outside the calibrated range, and its SNR is this much lower than that of
# the calibration data, report the mismatch of ranges as the cause.
_MUCH_WORSE_DB = 6
# The SNR that fp32 rounding alone may give.
_FP32_DB = 80
_ONLY_INTEGERS = (
    "The backend has only integers, so choose a finer scheme, such as 16a8w. Or give min_snr_db "
    "(--min-snr): a higher one leaves the worst layers to the CPU, and a lower one accepts this"
)
_EVERY_LAYER = (
    "Every layer would have to stay in floating point. Choose a finer scheme, or lower the floor "
    "with min_snr_db (--min-snr)"
)


class Calibrated:
    """A model whose scales are known. `depute.quantizers.calibrate` makes one."""

    def __init__(
        self,
        sensitivity: Sensitivity,
        sets: list[Samples],
        capture: Agreement,
        input_names: Sequence[str],
        log: SampleLog | None,
        retrace: Callable[[GraphModule], ExportedProgram],
        written: Container[str],
        buffers: Mapping[str, torch.Tensor],
        has_floats: bool,
    ) -> None:
        self._sensitivity, self._sets, self._capture = sensitivity, sets, capture
        self._input_names, self._retrace, self._written = input_names, retrace, written
        self._buffers, self._has_floats = buffers, has_floats
        # None if the scheme needs no calibration.
        self._log = log
        # The layers that stay in floating point, once a floor has been met.
        self._kept: set[str] | None = None
        self._floor_db = DEFAULT_FLOOR_DB

    @exclusive
    def report(self) -> AccuracyReport:
        """The signal-to-noise ratio of the worst output and of each layer, on a few samples."""
        if self._kept is None and not self._has_floats:
            return self._sensitivity.report(())
        return self._sensitivity.report(self._layers_to_keep())

    @exclusive
    def meet(self, min_snr_db: float) -> None:
        """Keep as few layers in floating point as are needed for each output to reach this SNR."""
        self._kept = self._search(min_snr_db)
        # Backends round differently from PyTorch, so export checks against a slightly lower floor.
        lowest = min(min_snr_db, DEFAULT_FLOOR_DB)
        self._floor_db = max(min_snr_db - LOWERING_ALLOWANCE_DB, lowest)

    @exclusive
    def exported_program(self) -> ExportedProgram:
        """The quantized model, for `depute.export`. The SNR floor is 10 dB unless `meet` set it."""
        kept, source = self._layers_to_keep(), self._sensitivity.module
        graph = copy.deepcopy(source.graph)
        if kept:
            graph = with_only(graph, self._sensitivity.layers.keys() - kept)
        loose_views_to_copies(graph)
        module = GraphModule(source, graph)
        stored = _store_integers(module, self._written)
        # A new module holds only what its graph still reads.
        program = self._retrace(GraphModule(module, module.graph))
        self._check_stored(program, kept)
        results = self._sensitivity.results_db(kept, 1)
        layers = [
            LayerLoss("", module_of(node), results[name], name not in kept)
            for name, node in self._sensitivity.layers.items()
        ]
        live = {node.target for node in module.graph.find_nodes(op="get_attr")} - stored
        frozen = {name: buffer for name, buffer in self._buffers.items() if name not in live}
        program.graph_module.meta[FROZEN_BUFFERS] = frozen
        baseline = Baseline(self._sets, self._floor_db, self._capture, self._notes(kept), layers)
        baseline.attach(program)
        return program

    def _check_stored(self, program: ExportedProgram, kept: set[str]) -> None:
        """Check that storing the weights as integers has not changed the measured model."""
        example = self._sets[-1]
        programs = {"forward": program}
        weights = weights_of(program)
        initial = {
            identity(x): x.detach().clone() for k, x in weights.items() if k in self._written
        }
        [got] = Reference(programs, programs, initial).separate_answers(
            [Trial("forward", example.inputs[0])]
        )
        measured = self._sensitivity.outputs_on(example.inputs[0], kept)
        for index in self._sensitivity.measured.outputs:
            ours, theirs, exact = got[index], measured[index], example.expected[0][index]
            # The stored weights may have other strides, which can change a few roundings. So allow
            # a difference about as large as the quantization noise.
            allowed_db = (
                min(metrics.snr_db([(theirs, exact)]), _FP32_DB) - 2 * LOWERING_ALLOWANCE_DB
            )
            if metrics.snr_db([(ours, theirs)]) < allowed_db:
                raise failure(
                    "capture",
                    "quantization",
                    f"Output {index} changes when the weights are stored as integers. Please "
                    "report it.",
                )

    def _search(self, floor_db: float) -> set[str]:
        self._check_example(floor_db)
        sensitivity = self._sensitivity
        if not sensitivity.sets[0].are_typical or sensitivity.snr_db(()) >= floor_db:
            return set()
        # Backends add rounding noise. Export's check allows for it by lowering the floor, but not
        # below the default floor. So for a floor near or below the default, aim higher here.
        target_db = max(floor_db, min(floor_db, DEFAULT_FLOOR_DB) + LOWERING_ALLOWANCE_DB)
        kept = sensitivity.fewest_to_keep(target_db)
        return kept if len(kept) < len(sensitivity.layers) else sensitivity.fewest_to_keep(floor_db)

    def _layers_to_keep(self) -> set[str]:
        if self._kept is not None:
            return self._kept
        sensitivity = self._sensitivity
        self._check_example(DEFAULT_FLOOR_DB)
        worst = min(sensitivity.sets, key=lambda samples: sensitivity.snr_db_on(samples, ()))
        found = sensitivity.snr_db_on(worst, ())
        if found < DEFAULT_FLOOR_DB and worst.are_typical and not self._has_floats:
            raise _under_the_floor(worst, found, _ONLY_INTEGERS)
        if len(kept := self._search(DEFAULT_FLOOR_DB)) == len(sensitivity.layers):
            raise _under_the_floor(worst, found, _EVERY_LAYER)
        self._kept = kept
        return kept

    def _check_example(self, floor_db: float) -> None:
        log, least_db = self._log, min(floor_db, DEFAULT_FLOOR_DB)
        data, example = self._sets[0], self._sets[-1]
        outside = log and example.are_typical and log.outside(example.inputs[0], least_db)
        if not outside or data is example:
            return
        usual, own = (self._sensitivity.snr_db_on(samples, ()) for samples in (data, example))
        if own < max(least_db, usual - _MUCH_WORSE_DB):
            position, ranges = outside
            name = self._input_names[position]
            raise failure(
                "loss",
                "quantization",
                f'The input "{name}" {ranges}, so the quantized model '
                f"gives {own:.1f} dB on the example and {usual:.1f} dB on that data. Either the "
                "calibration data is not preprocessed as real inputs are, or the example is not a "
                "real input. Mend the calibration data, or give one of its samples as the example.",
            )

    def _notes(self, kept: set[str]) -> list[str]:
        layers = self._sensitivity.layers
        names = list(dict.fromkeys(module_of(layers[x]) or x for x in layers if x in kept))
        return kept_note(names, len(kept), len(layers))


def _under_the_floor(samples: Samples, snr_db: float, remedy: str) -> Exception:
    return failure(
        "loss",
        "quantization",
        f"On {samples.name}, the worst output has a signal-to-noise ratio of {snr_db:.1f} dB "
        f"against the float model, under the floor of {DEFAULT_FLOOR_DB:g} dB. {remedy}.",
    )


@torch.no_grad()
def _store_integers(module: GraphModule, written: Container[str]) -> set[str]:
    """Replace each float weight and its quantize op with integers. Return the weights' names."""
    stored = set()
    for node in [node for node in module.graph.nodes if is_quantize(node)]:
        sources = node.all_input_nodes
        if all(used.op == "get_attr" and used.target not in written for used in sources):
            stored |= {used.target for used in sources}
            with module.graph.inserting_before(node):
                node.replace_all_uses_with(add_buffer(module, evaluate(module, node).contiguous()))
            module.graph.erase_node(node)
    for node in module.graph.find_nodes(op="get_attr"):
        if not node.users:
            module.graph.erase_node(node)
    return stored
