"""Lists the public names of Python modules, and the flags of the commands."""
# ruff: noqa: SIM905

import argparse
import ast
import dis
import enum
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

CORE = """
depute depute.devtools depute.format.envelope depute.format.flatbuffer depute.graph
depute.graph.passes depute.llm depute.partitioners depute.plugins depute.plugins.conformance
depute.quantizers depute.tasks
""".split()
# Users get these from calls, and neither import nor construct them.
RETURNED = """
depute.graph.nodes.State depute.quantizers.sensitivity.Layer depute.report.Fallback
depute.report.LayerLoss depute.report.Partition depute.report.TunedOp
depute.runtime.meta.MethodMeta depute.runtime.meta.ValueMeta
depute_coreml.inspection.Placement depute_qualcomm.blob.Blob depute_qualcomm.blob.Port
""".split()
# Users import these, but get their instances from calls: the constructors are not public.
NOT_CONSTRUCTED = """
AccuracyReport Blob Calibrated Call Chat Comparison Context EdgeProgramManager Invocation Layer
Module Op Operand Pipeline Profile Program Report Result Results Stats Stream
""".split()
# Not public, but other modules of their package read them.
INTERNAL = """
Decoder.int8_cache Decoder.reads_all Decoder.stores Restrict.inner RuleTable.chain_from
TableQuantizer.roles Blob.graph_count Blob.graph_name Blob.shared_crc Blob.shared_key Blob.soc_model
Port.limit
""".split()
SPECIAL = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__next__")


def _experimental(value):
    return getattr(value, "__stability__", None) == "experimental"


def _public(modules):
    for module in map(importlib.import_module, modules):
        for name in sorted(module.__all__):
            if not _experimental(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def _literal(value):
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        return "..."
    return repr(value)


def _signature(function, bound=False):
    class Shown(str):
        __repr__ = str.__str__

    def bare(p):
        default = p.empty if p.default is p.empty else Shown(_literal(p.default))
        return p.replace(annotation=p.empty, default=default)

    parameters = list(inspect.signature(function).parameters.values())[bound:]
    return str(inspect.Signature(map(bare, parameters)))


def _members(cls):
    found = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("depute"):
            found |= dict.fromkeys(inspect.get_annotations(owner))
            if inspect.isfunction(init := vars(owner).get("__init__")):
                steps = dis.get_instructions(inspect.unwrap(init))
                found |= {step.argval: None for step in steps if step.opname == "STORE_ATTR"}
            found |= vars(owner)
    return {name: x for name, x in found.items() if not name.startswith("_") or name in SPECIAL}


def _class(name, cls, known):
    bases = [base for base in cls.__mro__[1:-1] if base in known or base.__module__ == "builtins"]
    bases = [base for base in bases if base not in (Exception, BaseException, Warning)]
    yield from (f"{name} is a {known.get(base, base.__name__)}" for base in bases)
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member}" for member in cls.__members__)
        return
    if name in RETURNED or cls.__name__ in NOT_CONSTRUCTED:
        yield name
    else:
        yield name + (_signature(cls.__init__, True) if inspect.isfunction(cls.__init__) else "()")
    inherited = {member for base in bases for member in _members(base)}
    for member, value in sorted(_members(cls).items()):
        if member in inherited or f"{cls.__name__}.{member}" in INTERNAL or _experimental(value):
            continue
        if isinstance(value, (staticmethod, classmethod)):
            yield f"{name}.{member}{_signature(getattr(cls, member))}"
        elif inspect.isfunction(value) and member not in getattr(cls, "__dataclass_fields__", ()):
            yield f"{name}.{member}{_signature(value, bound=True)}"
        else:
            yield f"{name}.{member}"


def names(modules):
    returned = [name for name in RETURNED if name.partition(".")[0] in modules]
    known = {value: name for name, value in _public(CORE) if inspect.isclass(value)}
    for name, value in [*_public(modules), *((n, pkgutil.resolve_name(n)) for n in returned)]:
        if inspect.isclass(value):
            yield from _class(name, value, known)
        elif inspect.isfunction(value):
            yield name + _signature(value)
        else:
            yield name
            keys = value if isinstance(value, dict) else ()
            yield from (f"{name} has {key}" for key in keys)
        yield from (f"{name} has {key}" for key in getattr(value, "schemes", ()))


def commands():
    from depute.cli.main import COMMANDS

    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"depute.cli.{command.replace('-', '_')}").add_arguments(parser)
        places = [action for action in parser._actions if not action.option_strings]
        required = [a.option_strings[-1] for a in parser._actions if a.required and a not in places]
        yield " ".join(["depute", command, *required])
        for action in parser._actions:
            takes = {None: "one value", 0: "no value"}.get(action.nargs, f"values ({action.nargs})")
            takes += ", repeated" * isinstance(action, argparse._AppendAction)
            takes += f", default {action.default}" * (action.default not in (None, False, []))
            for flag in action.option_strings or [f"argument {places.index(action) + 1}"]:
                yield f"depute {command} {flag} takes {takes}"
                yield from (f"depute {command} {flag} may be {x}" for x in action.choices or ())
    usage = subprocess.check_output([Path(sys.executable).with_name("depute-run"), "-h"], text=True)
    options = " ".join(re.findall(r"^  (--.*?)(?:  |$)", usage, re.M))
    for flag, value in re.findall(r"(--[\w-]+)( [A-Z])?", options):
        yield f"depute-run {flag} takes {'one value' if value else 'no value'}"
