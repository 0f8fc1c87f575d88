"""One rule per op: the same function decides whether a backend takes a node, and lowers it."""

import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from depute._torch import OpOverload
from depute.graph import arguments, op_name
from depute.graph.nodes import (
    is_getitem,
    is_number,
    is_operator,
    leaves,
    note_fused,
    parameters,
    placeholders,
    producer,
    user_outputs,
    writes,
)
from depute.graph.quantization import (
    QuantizedOp,
    is_dequantize,
    is_quantize,
    quantization_of,
    quantized_forms,
)
from depute.graph.sizes import expression, size_of
from depute.partitioners.builder import Builder, Operand
from depute.partitioners.composites import DERIVED
from depute.plugins import CompileSpec, Declined, PreprocessResult, Unsupported

Rule = TypeVar("Rule", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    """One node of a matched pattern. An argument that another matched node produced is a Call."""

    node: Node
    args: dict[str, Any]
    result: Any


@dataclass(frozen=True)
class Invocation:
    """A pending call of a rule. The `wrapper` given to `RuleTable.decorator` receives one."""

    rule: Callable[..., Any]
    builder: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    # Whether the op matched with its quantize and dequantize nodes, as in `RuleTable.quantized`.
    is_quantized: bool

    def run(self, convert: Callable[[Operand], Any] = lambda x: x) -> Any:
        """Call the rule, with `convert(x)` in place of each Operand `x` among its arguments."""
        given: Any = map_aggregate(
            (self.args, self.kwargs), lambda x: convert(x) if isinstance(x, Operand) else x
        )
        return self.rule(self.builder, *given[0], **given[1])


@dataclass(frozen=True)
class _Match:
    rule: Callable[..., Any]
    # The nodes are in the pattern's order. The last node gives the result.
    nodes: tuple[Node, ...]
    quantized: QuantizedOp | None = None


class RuleTable:
    """A backend's rules, and the Builder that they emit into."""

    def __init__(self, builder: Callable[[Sequence[CompileSpec]], Builder]) -> None:
        self._builder = builder
        self._rules: dict[Any, Callable[..., Any]] = {}
        self._quantized: dict[Any, Callable[..., Any]] = {}
        self._patterns: list[tuple[list[set[Any]], Callable[..., Any]]] = []

    @property
    def ops(self) -> list[str]:
        """The names of the ops that have a rule, other than as part of a pattern."""
        return sorted(str(op) for op in self._rules | self._quantized)

    def op(self, *ops: Any, derived: str = "") -> Callable[[Rule], Rule]:
        """Register `rule(builder, *args, **kwargs)` for these overloads.

        A string lists ATen ops, as in "add.Tensor relu", where a bare name is the default overload.
        Tensors come as Operands, and dynamic sizes as SymbolicSizes. The rule returns the backend's
        value for the result. For several results it returns a sequence, with None for any that it
        does not compute. It raises Unsupported to decline. A parameter that the rule leaves out
        must be at its default, or the node is declined, so no argument is silently dropped.

        `derived` names more overloads, which depute lowers by calling the rule. From `clamp` it can
        derive relu, relu6, clamp_min and clamp_max; from `sub`, rsub; from `mul`, square; from
        `div`, reciprocal; from `where`, masked_fill; from `index_select`, embedding; from
        `constant_pad_nd`, pad; from `slice`, split and split_with_sizes; from `select`, unbind;
        from `var.correction`, var.dim and std.dim; and from `layer_norm` or a max pool, the first
        result of native_layer_norm or of that pool with indices.
        """
        return self._register(self._rules, ops, derived)

    def quantized(self, *ops: Any, derived: str = "") -> Callable[[Rule], Rule]:
        """Like `op`, for these ops together with the dequantize and quantize nodes around them.

        The rule gets a dequantized input as the integer tensor, with its `quantization` set. It
        gets a dynamically quantized input as the float tensor. `builder.result` is the quantized
        result, which the rule must clamp to its quantization's `low` and `high`. Those bounds
        include any fused ReLU. Other tensors, such as a bias, have no quantization. A rule that
        declines is tried again with the result in floating point. If it declines again, each node
        is lowered separately.
        """
        return self._register(self._quantized, ops, derived)

    def decorator(self, wrapper: Callable[..., Any], **defaults: Any) -> Callable[..., Any]:
        """Make a decorator like `op`, whose rules all run inside the backend's `wrapper`.

        `wrapper(builder, invocation, **options)` makes the checks and conversions that the rules
        share, calls `invocation.run()`, and returns the result.

        The decorator takes `(*ops, derived="", plain=True, quantized=False, **options)`, and
        `defaults` changes those defaults. `plain` registers the rule with `RuleTable.op`, and
        `quantized` with `RuleTable.quantized`. The decorated function stays unwrapped, so other
        rules can call it.
        """

        def decorate(*ops: Any, derived: str = "", **given: Any) -> Callable[[Rule], Rule]:
            options = defaults | given
            plain, quantized = options.pop("plain", True), options.pop("quantized", False)
            around = functools.partial(wrapper, **options)

            def register(rule: Rule) -> Rule:
                for op, function in _rules_by_op(rule, ops, derived):
                    if plain:
                        self.op(op)(_wrapped(function, around, is_quantized=False))
                    if quantized:
                        self.quantized(op)(_wrapped(function, around, is_quantized=True))
                return rule

            return register

        return decorate

    def _register(self, table: Any, ops: Sequence[Any], derived: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for op, function in _rules_by_op(rule, ops, derived):
                if not isinstance(op, OpOverload):
                    raise TypeError(f"a rule needs an overload, such as aten.add.Tensor; got {op}")
                if op in table:
                    raise ValueError(f"{op} already has a rule")
                table[op] = function
            return rule

        return register

    def pattern(self, *chain: Any) -> Callable[[Rule], Rule]:
        """Register `rule(builder, *calls)` for a chain in which each op feeds only the next.

        Each link is an overload, a collection of overloads, or a string of their names. Longer
        patterns are tried first. If the rule raises Unsupported, each node is lowered separately.
        """

        def register(rule: Rule) -> Rule:
            single = str, OpOverload
            links = [set(_overloads([x] if isinstance(x, single) else x)) for x in chain]
            self._patterns.append((links, rule))
            self._patterns.sort(key=lambda pattern: -len(pattern[0]))
            return rule

        return register

    def supports(self, node: Node, compile_specs: Sequence[CompileSpec] = ()) -> bool | Declined:
        """Try the rule for this node's op on a temporary builder, and return the verdict."""
        if node.target not in self._rules:
            return Declined("there is no rule for it")
        return self._try(_Match(self._rules[node.target], (node,)), compile_specs)

    def quantized_nodes(
        self, op: Node, compile_specs: Sequence[CompileSpec] = ()
    ) -> tuple[Node, ...] | Declined:
        """Return the op and its quantize and dequantize nodes, if a quantized rule accepts them.

        Returns Declined if the rule declines, and () if the op is not quantized or has no rule.
        """
        match = self._quantized_match(op, compile_specs)
        return match.nodes if isinstance(match, _Match) else () if match is None else match

    def matches(
        self, nodes: Sequence[Node], compile_specs: Sequence[CompileSpec] = ()
    ) -> list[tuple[Node, ...]]:
        """Return the chains among these nodes that a pattern or a quantized rule accepts."""
        return [match.nodes for match in self._matches(nodes, compile_specs)]

    def chain_from(self, node: Node) -> list[Node]:
        """Return the nodes near this node that could be in one pattern with it."""
        reach = len(self._patterns[0][0]) - 1 if self._patterns else 0
        found, frontier = {node}, [node]
        for _ in range(reach):
            frontier = [u for n in frontier for u in n.all_input_nodes if len(u.users) == 1]
            found.update(frontier)
        for _ in range(reach):
            if len(node.users) != 1:
                break
            (node,) = node.users
            found.add(node)
        return sorted(filter(is_operator, found))

    def lower(
        self, exported_program: ExportedProgram, compile_specs: Sequence[CompileSpec] = ()
    ) -> PreprocessResult:
        """Run the rules over a partition, and return the result of the builder's `finish`."""
        graph: Graph = exported_program.graph
        run = _Run(self._builder(compile_specs))
        for node in placeholders(graph):
            run.declare(node, list(node.users))
        nodes = [node for node in graph.nodes if is_operator(node)]
        matches = self._matches(nodes, compile_specs)
        by_last = {match.nodes[-1]: match for match in matches}
        inner = {node for match in matches for node in match.nodes[:-1]}
        for match in matches:
            note_fused(match.quantized.op if match.quantized else match.nodes[-1], match.nodes)
        for node in nodes:
            if node in inner:
                continue
            if node not in by_last and node.target not in self._rules:
                raise Unsupported(f"there is no rule for {op_name(node)}")
            run.apply(by_last.get(node) or _Match(self._rules[node.target], (node,)))
        for node in user_outputs(graph):
            run.builder.output(run.operand(node))
        for buffer, value in writes(graph).items():
            run.builder.write_state(run.operand(buffer), run.operand(value))
        return run.builder.finish()

    def _matches(self, nodes: Sequence[Node], specs: Sequence[CompileSpec]) -> list[_Match]:
        free, found = set(nodes), []
        for op in nodes if self._quantized else ():
            if isinstance(whole := self._quantized_match(op, specs, free), _Match):
                found.append(whole)
                free.difference_update(whole.nodes)
        for last in reversed(nodes) if self._patterns else ():
            candidates = (
                _Match(rule, chain)
                for links, rule in self._patterns
                for chain in _chains(last, links, free)
            )
            if match := next((m for m in candidates if self._try(m, specs)), None):
                found.append(match)
                free.difference_update(match.nodes)
        return found[::-1]

    def _quantized_match(
        self, op: Node, specs: Sequence[CompileSpec], free: set[Node] | None = None
    ) -> _Match | Declined | None:
        reasons = []
        for form in quantized_forms(op) if op.target in self._quantized else ():
            if free is None or all(node in free or is_getitem(node) for node in form.nodes):
                match = _Match(self._quantized[op.target], form.nodes, form)
                if not isinstance(verdict := self._try(match, specs), Declined):
                    return match
                reasons.append(verdict)
        return reasons[0] if reasons else None

    def _try(self, match: _Match, compile_specs: Sequence[CompileSpec]) -> bool | Declined:
        run = _Run(self._builder(compile_specs))
        run.builder.trial = True
        try:
            for node in match.nodes:
                for used in node.all_input_nodes:
                    if used not in match.nodes and used not in run.operands:
                        run.declare(used, [node])
            for result in run.apply(match):
                run.builder.output(result)
        except Unsupported as why:
            return Declined(str(why))
        return True


def _overloads(ops: Iterable[Any]) -> Iterator[Any]:
    for op in ops:
        if not isinstance(op, str):
            yield op
            continue
        for name, _, overload in (word.partition(".") for word in op.split()):
            yield getattr(getattr(torch.ops.aten, name), overload or "default")


def _rules_by_op(rule: Any, ops: Iterable[Any], derived: str) -> Iterator[tuple[Any, Any]]:
    yield from ((op, rule) for op in _overloads(ops))
    for op in _overloads([derived]):
        if (name := op.overloadpacket.__name__) not in DERIVED:
            raise ValueError(f"{op} cannot be derived; only {', '.join(DERIVED)} can")
        yield op, functools.partial(DERIVED[name], rule)


def _wrapped(rule: Any, wrapper: Any, is_quantized: bool) -> Any:
    @functools.wraps(rule)
    def lower(builder: Builder, *args: Any, **kwargs: Any) -> Any:
        return wrapper(builder, Invocation(rule, builder, args, kwargs, is_quantized))

    return lower


def _chains(last: Node, links: list[set[Any]], free: set[Node]) -> Iterator[tuple[Node, ...]]:
    if last not in free or last.target not in links[-1]:
        return
    if len(links) == 1:
        yield (last,)
        return
    for used in last.all_input_nodes:
        if len(used.users) == 1:
            yield from ((*chain, last) for chain in _chains(used, links[:-1], free))


class _Run:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.operands: dict[Node, Any] = {}
        self.input_count = 0

    def declare(self, node: Node, readers: Sequence[Node]) -> None:
        if is_number(node):
            self.builder.number(self.operand(node), self.input_count)
            self.input_count += 1
            return
        operand = self.operands[node] = Operand(self.builder, node, node.meta["val"])
        for reader in filter(is_dequantize, readers):
            if reader.args[0] is node and operand.constant is None:
                operand.quantization = quantization_of(reader)
        if "state" in node.meta and not self.builder.trial:
            operand.value = self.builder.state(operand)
        elif operand.constant is None:
            operand.value = self.builder.input(operand)
            self.input_count += 1

    def operand(self, node: Node) -> Any:
        if node in self.operands:
            return self.operands[node]
        if is_getitem(node) and producer(node) in self.operands:
            return self.operands[producer(node)][node.args[1]]
        value = expression(node.meta["val"])
        if isinstance(value, (int, float)):
            return value
        if not isinstance(node.meta["val"], torch.SymInt) or not self.builder.dynamic_shapes:
            raise Unsupported(f"its argument {value} is known only at run time")
        return size_of(node.meta["val"])

    def result(self, node: Node) -> Any:
        value = node.meta["val"]
        if isinstance(value, torch.Tensor):
            operand = Operand(self.builder, node, value)
            operand.quantization = quantization_of(node) if is_quantize(node) else None
            return operand
        used = {user.args[1]: user for user in node.users}
        return [
            Operand(self.builder, used[i], item) if i in used else None
            for i, item in enumerate(value)
        ]

    def apply(self, match: _Match) -> list[Operand]:
        """Run a rule, and return the results that the graph uses."""
        if match.quantized:
            return self._apply_quantized(match.rule, match.quantized)
        calls = []
        for node in match.nodes:
            given = dict(map_arg(arguments(node), self.operand))
            calls.append(Call(node, given, self.result(node)))
            self.operands[node] = calls[-1]
        last = calls[-1]
        self.operands[last.node] = last.result
        self._begin(last)
        if len(calls) > 1:
            values = match.rule(self.builder, *calls)
        else:
            values = _call_rule(match.rule, self.builder, last)
        if isinstance(last.result, Operand):
            last.result.value = values
            return [last.result]
        for index, result in enumerate(last.result):
            if result is not None:
                if index >= len(values) or values[index] is None:
                    raise Unsupported(f"its result number {index} is used, and is not computed")
                result.value = values[index]
        return [result for result in last.result if result is not None]

    def _apply_quantized(self, rule: Callable[..., Any], form: QuantizedOp) -> list[Operand]:
        for used, (source, quantization) in form.inputs.items():
            operand = self.operands[used] = copy.copy(self.operand(source))
            stored, operand.quantization = operand.quantization, quantization
            if stored and stored.is_per_tensor and not stored.same_steps(quantization):
                raise Unsupported(f"it reads {operand} with another scale than it was made with")
        result = self.operands[form.nodes[-1]] = self.result(form.nodes[-1])
        if not isinstance(result, Operand):
            raise Unsupported("it has several results")
        result.quantization = form.output
        given = dict(map_arg(arguments(form.op), self.operand))
        self._begin(call := Call(form.op, given, result))
        result.value = _call_rule(rule, self.builder, call)
        return [result]

    def _begin(self, call: Call) -> None:
        self.builder.node, self.builder.result = call.node, call.result
        given = [x for argument in call.args.values() for x in leaves(argument)]
        for number in given:
            if isinstance(number, complex):
                raise Unsupported(f"its argument {number} is a complex number")
        self.builder.operands = [x for x in given if isinstance(x, Operand)]


@functools.cache
def _parameters_of(rule: Callable[..., Any]) -> tuple[float, set[str] | None]:
    """Count a rule's positional parameters, and name its parameters (None if it has **kwargs)."""
    listed = list(inspect.signature(rule).parameters.values())[1:]
    kinds = [parameter.kind for parameter in listed]
    P = inspect.Parameter
    count = kinds.count(P.POSITIONAL_ONLY) + kinds.count(P.POSITIONAL_OR_KEYWORD)
    names = None if P.VAR_KEYWORD in kinds else {parameter.name for parameter in listed}
    return float("inf") if P.VAR_POSITIONAL in kinds else count, names


def _call_rule(rule: Callable[..., Any], builder: Builder, call: Call) -> Any:
    count, names = _parameters_of(rule)
    args: list[Any] = []
    kwargs = {}
    for parameter in parameters(call.node.target):
        value = call.args[parameter.name]
        if not parameter.keyword_only and len(args) < count:
            args.append(value)
        elif names is None or parameter.name in names:
            kwargs[parameter.name] = value
        elif value != parameter.default and parameter.name not in _PLACEMENT:
            only = parameter.default
            raise Unsupported(f"{parameter.name} is {value}; only {only} is supported")
    return rule(builder, *args, **kwargs)


# A rule may ignore these arguments, which choose a tensor's storage and not its values.
_PLACEMENT = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
_PLACEMENT |= {"cudnn_enable", "cudnn_enabled"}
