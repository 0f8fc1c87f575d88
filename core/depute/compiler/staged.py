"""Export in stages, under ExecuTorch's names: to_edge, transform, to_backend, to_executorch."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram
from torch.fx import Graph

from depute import _torch_versions
from depute._torch import pytree
from depute.compiler.capture.bounds import check_bounds
from depute.compiler.capture.lowered_module import inline_lowered
from depute.compiler.capture.refused_sizes import refused_sizes
from depute.compiler.capture.training_mode import refuse_training_graph
from depute.compiler.configs import EdgeCompileConfig, ExecutorchBackendConfig, notes_on, refuse
from depute.compiler.emit.debug_info import describe_method, without_blobs
from depute.compiler.emit.file import emit
from depute.compiler.emit.linearize import ASSERT_KERNELS
from depute.compiler.ir.delegate import delegates_of
from depute.compiler.ir.method import Method
from depute.compiler.locking import exclusive
from depute.compiler.lowering import partitioning
from depute.compiler.lowering.portable import Kernels, legalize
from depute.compiler.lowering.report import build_report
from depute.compiler.passes.constant_folding import fold_constants
from depute.compiler.passes.normalize import import_programs
from depute.compiler.passes.user_passes import run_passes
from depute.compiler.standalone import run_delegate
from depute.errors import ExportError
from depute.format import debug, metadata
from depute.graph.nodes import add_constant, all_graphs, remove_unused
from depute.graph.passes import fold_batch_norm
from depute.partitioners.lists import partitioner_lists
from depute.plugins import Partitioner
from depute.plugins.contract import targeting
from depute.program import Program
from depute.report import all_unchecked

Programs: TypeAlias = ExportedProgram | Mapping[str, ExportedProgram]
Passes = Iterable[Callable[..., Any]] | Mapping[str, Iterable[Callable[..., Any]]]

_COMPILE_FIELDS = ("runtime", "allow_training_mode")


class EdgeProgramManager:
    """A model's methods between capture and writing. Each stage returns a new manager."""

    def __init__(
        self,
        methods: dict[str, Method],
        constants: dict[str, Method],
        runtime: str,
        notes: Sequence[str] = (),
    ) -> None:
        self._methods = methods
        self._constants = constants
        self._runtime = runtime
        self._notes = notes

    @property
    def methods(self) -> set[str]:
        """The names of the methods, without the constant ones."""
        return set(self._methods)

    @property
    def config_methods(self) -> set[str]:
        """The names of the constant methods."""
        return set(self._constants)

    def exported_program(self, method_name: str = "forward") -> ExportedProgram:
        """Return a copy of one method as it is at this stage."""
        self._check_names([method_name], "exported_program")
        return self._methods[method_name].exported_program()

    @exclusive
    def transform(
        self, passes: Passes, compile_config: EdgeCompileConfig | None = None
    ) -> "EdgeProgramManager":
        """Run a list of passes on every method, or a dict of lists on the methods that it names.

        A pass edits a GraphModule in place, or returns a new GraphModule or a PassResult.
        """
        notes = notes_on(compile_config, _COMPILE_FIELDS)
        if getattr(compile_config, "runtime", "depute") not in ("depute", self._runtime):
            raise ExportError("the runtime is chosen in to_edge, so give that config there")
        if not isinstance(passes, Mapping):
            listed = [passes] if callable(passes) else list(passes)
            passes = dict.fromkeys(self._methods, listed)
        self._check_names(passes, "the passes")
        methods = {n: run_passes(m, passes.get(n, ())) for n, m in self._methods.items()}
        return EdgeProgramManager(methods, self._constants, self._runtime, [*self._notes, *notes])

    def to_backend(self, partitioner: Any) -> "EdgeProgramManager":
        """Delegate to a partitioner, a backend's name, a list of those, or a dict by method."""
        return self._lowered(self._partitioner_lists(partitioner))

    def _partitioner_lists(self, given: Any) -> dict[str, list[Partitioner]]:
        if isinstance(given, Mapping):
            self._check_names(given, "the partitioners")
        with targeting(self._runtime):
            return partitioner_lists(given, self._methods)

    @exclusive
    def _lowered(
        self, lists: Mapping[str, Sequence[Partitioner]], in_fp32: Container[int] = ()
    ) -> "EdgeProgramManager":
        methods = {name: method.copy() for name, method in self._methods.items()}
        with targeting(self._runtime):
            partitioning.lower(methods, lists, Kernels(self._runtime), in_fp32)
        for method in methods.values():
            for delegate in delegates_of(method.graph):
                delegate.runner = run_delegate
        return EdgeProgramManager(methods, self._constants, self._runtime, self._notes)

    @exclusive
    def to_executorch(self, config: ExecutorchBackendConfig | None = None) -> Program:
        """Give the undelegated ops to the portable kernels, plan memory, and build the program."""
        notes = [*self._notes, *notes_on(config, ["passes"])]
        lowered = self.transform(config.passes) if config and config.passes else self
        methods = {name: m.copy() for name, m in (lowered._methods | self._constants).items()}
        report = build_report(methods)
        report.notes += dict.fromkeys(filter(None, [*notes, _torch_versions.note()]))
        report.unchecked = all_unchecked("is run by depute.export, and not by the staged API")
        kernels = Kernels(self._runtime)
        for method in methods.values():
            for graph in all_graphs(method.graph):
                fold_batch_norm(graph)
                if kernels.for_executorch:
                    _drop_asserts(graph)
            legalize(method.graph, kernels)
        for name, method in methods.items():
            report.notes += refused_sizes(name, method)
        contents, report.arena_bytes, listings = emit(methods, kernels)
        described = {name: describe_method(m.graph, listings[name]) for name, m in methods.items()}
        contents.named_data[debug.KEY] = memoryview(debug.encode(described))
        return Program(contents, [report], [without_blobs(methods, listings)])

    def _check_names(self, names: Iterable[str], what: str) -> None:
        if unknown := [name for name in names if name not in self._methods]:
            raise ExportError(f"{what}: there is no method {unknown[0]!r}, only {[*self._methods]}")


def _drop_asserts(graph: Graph) -> None:
    """Remove runtime assertions, for which ExecuTorch's runtime has no kernel."""
    for op in ASSERT_KERNELS:
        for node in graph.find_nodes(op="call_function", target=op):
            graph.erase_node(node)
    remove_unused(graph)


def _constant_method(value: Any) -> Method:
    results, out_spec = pytree.tree_flatten(value)
    graph = Graph()
    output = graph.output(())
    results = [add_constant(graph, x.detach()) if torch.is_tensor(x) else x for x in results]
    output.args = (tuple(results),)
    return Method(graph, pytree.tree_structure(((), {})), out_spec, [])


@exclusive
def to_edge(
    programs: Programs,
    constant_methods: Mapping[str, Any] | None = None,
    compile_config: EdgeCompileConfig | None = None,
    generate_etrecord: bool = False,
) -> EdgeProgramManager:
    """Start from an ExportedProgram, or a dict of them by method name. They are left unchanged.

    Each of `constant_methods` becomes a method that takes nothing and returns the given value.
    """
    if generate_etrecord:
        raise refuse("generate_etrecord")
    notes = notes_on(compile_config, _COMPILE_FIELDS)
    runtime = getattr(compile_config, "runtime", "depute")
    if runtime not in ("depute", "executorch"):
        raise ExportError(f'runtime is {runtime!r}, but it must be "depute" or "executorch"')
    named = dict(programs) if isinstance(programs, Mapping) else {"forward": programs}
    constants = {name: _constant_method(value) for name, value in (constant_methods or {}).items()}
    for name, program in named.items():
        if not isinstance(program, ExportedProgram):
            raise ExportError(
                f"the method {name!r} is a {type(program).__name__}, not an ExportedProgram. "
                "Capture it with torch.export.export, or use depute.export"
            )
        if not getattr(compile_config, "allow_training_mode", False):
            refuse_training_graph(name, program)
    _check_method_names([*named, *constants])
    methods = import_programs(named)
    for method in methods.values():
        check_bounds(method)
        for graph in all_graphs(method.graph):
            inline_lowered(graph)
        fold_constants(method.graph)
    return EdgeProgramManager(methods, constants, runtime, notes)


def _check_method_names(names: list[Any]) -> None:
    if not names:
        raise ExportError("there is no method to export. Give at least one")
    for name in names:
        valid = isinstance(name, str) and name.isprintable() and names.count(name) == 1
        if not valid or not name or metadata.ALTERNATIVE_MARK in name:
            raise ExportError(
                f"a method cannot be named {name!r}. Give each its own name, of printable text "
                f'without "{metadata.ALTERNATIVE_MARK}"'
            )


def to_edge_transform_and_lower(
    programs: Programs,
    transform_passes: Passes | None = None,
    partitioner: Any = None,
    constant_methods: Mapping[str, Any] | None = None,
    compile_config: EdgeCompileConfig | None = None,
    generate_etrecord: bool = False,
) -> EdgeProgramManager:
    """`to_edge`, `transform` and `to_backend` in one. With no partitioner, nothing is delegated."""
    edge = to_edge(programs, constant_methods, compile_config, generate_etrecord)
    if transform_passes is not None:
        edge = edge.transform(transform_passes)
    return edge if partitioner is None else edge.to_backend(partitioner)
