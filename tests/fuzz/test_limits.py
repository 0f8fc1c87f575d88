"""Limits and checksums. Refusals of vast files are made under a cap on memory and on time."""

import re
import resource
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import depute
from depute.format import flatbuffer, metadata, pte, schema
from tests import RELEASED, ROOT
from tests.fuzz.kernel_seeds import SCOPE, file_of, plan_of

f, F = SCOPE["f"], SCOPE["F"]


def relu():
    return plan_of("aten::relu.out", [f(3), F(1)])


def changed(**fields):
    vars(plan := relu()).update(fields)
    return plan


def shared_file(contents):
    """Each table is written once however often it is listed, so a small file says much."""
    written, write = {}, flatbuffer._Writer.table

    def table(writer, one):
        if id(one) not in written:
            written[id(one)] = write(writer, one), one
        return written[id(one)][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(flatbuffer._Writer, "table", table)
        return b"".join(pte.serialize(contents))


def nested(depth):
    tree = '{"kind":"list","children":[' * depth + "null" + "]}" * depth
    text = f'{{"names":["x"],"positional":1,"inputs":[null],"outputs":{tree}}}'
    method = metadata.Method("forward", [metadata.Input("x")], [], [], text)
    pte.write_metadata(contents := pte.Pte([relu()]), [method])
    return b"".join(pte.serialize(contents))


def vast_files():
    """By the limit that refuses each."""
    yield "memory", file_of(changed(arena_sizes=[0, 2**50]))
    yield "memory", file_of(plan_of("aten::relu.out", [f(2**30, 2**10), F(2)]))
    yield "memory", file_of(plan_of("aten::relu.out", [f(0, 2**30, 2**20), F(3)]))
    yield "memory", file_of(plan_of("aten::zeros.out", [[2**40, 2**15, 0], F(3)]))
    yield "memory", file_of(changed(values=relu().values * 2, outputs=[1], arena_sizes=[0, 2**37]))
    yield "methods", shared_file(pte.Pte([schema.Plan("", None, *[[]] * 7)] * 5000))
    yield "inputs", file_of(changed(inputs=[0] * 5000))
    yield "nesting", nested(100_000)
    call = schema.Instruction(schema.KernelCall(0, [0] * 3000))
    yield (
        "items",
        shared_file(pte.Pte([changed(chains=[schema.Chain([], [], [call] * 3000)] * 3000)])),
    )
    items = schema.Value(schema.IntList([0] * 30_000))
    yield "items", shared_file(pte.Pte([changed(values=[items] * 30_000)]))
    name = schema.Operator("x" * 100_000, "")
    yield "items", shared_file(pte.Pte([changed(operators=[name] * 30_000)]))
    jump = [schema.Chain([], [], [schema.Instruction(schema.JumpFalse(2, 0))])]
    values = [*relu().values, schema.Value(schema.Bool(False))]
    yield "iterations", file_of(changed(chains=jump, values=values))


def capped(*command):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    return subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)


def test_vast_files_are_refused_quickly(tmp_path):
    names, paths = [], []
    for name, file in vast_files():
        (path := tmp_path / f"{len(paths)}.pte").write_bytes(file)
        done = capped("depute-run", path, "--threads", "1")
        assert done.returncode == 1 and f'the limit "{name}"' in done.stderr, (path, done.stderr)
        names.append(name), paths.append(path)
    script = """if True:
        import os, sys
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import depute, numpy
        for path in sys.argv[1:]:
            try:
                module = depute.load(path, threads=1)
                module.run(*[numpy.ones(3, "float32")] * len(module.meta().inputs))
            except depute.LoadError as error:
                print(error)
    """
    assert (
        re.findall(r'the limit "(\w+)"', capped(sys.executable, "-c", script, *paths).stdout)
        == names
    )


def test_many_named_weights_load_in_linear_time(tmp_path):
    """Looking through all the names for each would take two billion steps."""
    keys, plan = [str(i) for i in range(10_000)], relu()
    extra = schema.TensorExtra(name=keys[-1], is_external=1)
    plan.values += [schema.Value(schema.Tensor(0, 0, [], [], extra=extra))] * 200_000
    contents = pte.Pte([plan], named_data=dict.fromkeys(keys, memoryview(b"1")))
    (path := tmp_path / "many.pte").write_bytes(shared_file(contents))
    assert capped("depute-run", path, "--threads", "1").returncode == 0


@pytest.mark.parametrize(
    ("name", "enough", "file"),
    [
        ("rank", 3, lambda: file_of(plan_of("aten::relu.out", [f(1, 1, 3), F(3)]))),
        ("methods", 2, lambda: file_of(relu(), changed(name="other"))),
        ("inputs", 2, lambda: file_of(plan_of("aten::mul.out", [f(3), f(3), F(1)]))),
        ("nesting", 80, lambda: nested(80)),
    ],
)
def test_a_limit_can_be_set_to_just_enough(name, enough, file, tmp_path):
    with pytest.raises(depute.LoadError, match=f'asks for {enough} .* "{name}" is {enough - 1}'):
        depute.load(file(), limits={name: enough - 1})
    module = depute.load(file(), limits=depute.Limits(**{name: enough}))
    module(*[np.ones(x.shape, x.dtype) for x in module.meta().inputs])
    (path := tmp_path / "a.pte").write_bytes(file())
    for program in (["depute-run"], ["depute", "run"])[: 1 + (name == "rank")]:
        assert subprocess.run([*program, path, "--limit", f"{name}={enough}"]).returncode == 0
        assert subprocess.run([*program, path, "--limit", f"{name}={enough - 1}"]).returncode == 1


def test_limits_that_a_run_meets_leave_the_module_usable(seeds):
    x = np.ones((3, 4), np.float32)
    module = depute.load(seeds / "python/loop", limits={"iterations": 3})
    assert [module.run(x)[0] for _ in range(2)] == [3, 3]
    with pytest.raises(depute.LoadError, match='"iterations" is 2'):
        depute.load(seeds / "python/loop", limits={"iterations": 2}).run(x)

    plan = plan_of("aten::median.dim_values", [f(100_000), 0, True, F(1), SCOPE["L"](1)])
    plan.values[0].of.dynamism = 1
    module = depute.load(file_of(plan), threads=1, limits={"memory": 1_000_000})
    with pytest.raises(depute.LoadError, match='"memory" is 1000000'):
        module.run(np.ones(100_000, np.float32))
    assert module.run(np.float32([5, 1, 3])) == [3, 2]


@pytest.mark.parametrize("limits", [{"memroy": 1}, {"rank": 17}, {"items": 0}, {"memory": 1e9}, 5])
def test_wrong_limits(limits):
    with pytest.raises(depute.InputError, match="the limit"):
        depute.load(file_of(relu()), limits=limits)


def test_the_manual_states_the_defaults():
    page = (ROOT / "docs/safety.md").read_text()
    for name, value in vars(depute.Limits()).items():
        assert (
            f"| `{name}` | {f'{value >> 30} GiB' if name == 'memory' else f'{value:,}'} |" in page
        )


@pytest.mark.parametrize("verify", [None, True])
def test_every_changed_byte_fails_the_checksum(seeds, verify):
    both = (seeds / "program/apart").read_bytes()
    end = both.index(b"FT01FH01") - 4
    depute.load(both[:end], weights=both[end:], verify=True)
    refusals = set()
    for at in range(len(both)):
        damaged = both[:at] + bytes([both[at] ^ 1 << at % 8]) + both[at + 1 :]
        with pytest.raises(depute.LoadError) as error:
            depute.load(damaged[:end], weights=damaged[end:], verify=verify)
        refusals.add(str(error.value).partition(";")[0])
    assert {f"the {x} does not match its checksum" for x in ("file", "weights file")} <= refusals


def test_the_commands_refuse_a_changed_weight(seeds, tmp_path):
    file = (seeds / "python/dense").read_bytes()
    assert struct.pack("<I", zlib.crc32(file[:-132] + file[-128:])) == file[-132:-128]
    at = file.index(pte.parse(memoryview(file)).constants[0])
    (path := tmp_path / "a.pte").write_bytes(file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :])
    for program in (["depute-run"], ["depute", "run"]):
        assert subprocess.run([*program, seeds / "python/dense", "--checksum"]).returncode == 0
        assert subprocess.run([*program, path, "--no-checksum"]).returncode == 0
    for words in (["depute-run"], ["depute", "run"], ["depute", "generate"], ["depute", "strip"]):
        done = subprocess.run([*words, path], capture_output=True, text=True)
        assert done.returncode == 1 and "does not match its checksum" in done.stderr


def test_a_file_without_a_checksum_cannot_be_verified():
    old = RELEASED / "v1_apart.pte"
    depute.load(old, weights=old.with_suffix(".ptd"))
    with pytest.raises(depute.LoadError, match="has no checksum to verify"):
        depute.load(old, weights=old.with_suffix(".ptd"), verify=True)


def test_arguments_that_overlap_are_refused():
    """Writing the bags would change indices that the kernel has checked."""
    table, longs = SCOPE["L"], SCOPE["l"]
    outputs = [F(2), table(1), table(1), table(1)]
    plan = plan_of(
        "aten::_embedding_bag.out", [f(5, 7), longs(9), longs(3), 0, 0, 0, None, 0, -1, *outputs]
    )
    plan.arena_sizes = [0, 1 << 16]
    for index in (plan.inputs[1], plan.outputs[0]):
        plan.values[index].of.allocation = schema.Allocation(1, 0, 0)
    inputs = np.ones((5, 7), np.float32), np.zeros(9, np.int64), np.arange(3)
    with pytest.raises(depute.LoadError, match="arguments 1 and 9 overlap"):
        depute.load(file_of(plan)).run(*inputs)


def test_tensors_that_could_be_pointed_at_other_memory_are_refused():
    def view():
        return plan_of("executorch_prim::et_view.default", [f(3), [3], F(1)])

    as_input, moved = view(), view()
    as_input.inputs += as_input.outputs
    move = schema.Move(moved.inputs[0], moved.outputs[0])
    moved.chains[0].instructions.insert(0, schema.Instruction(move))
    for plan, why in [
        (as_input, "a view is a buffer or an input"),
        (moved, "a move replaces a view"),
        (changed(inputs=[0, 0]), "is also an earlier input"),
    ]:
        with pytest.raises(depute.LoadError, match=why):
            depute.load(file_of(plan))
