"""The parsers in Python, against damaged files and against files that try to run code."""

import io
import json
import os
import pickle
import sys
import zlib

import numpy as np
import pytest

import depute
from depute.format import bundle, debug, flatbuffer, pte
from tests.fuzz import parsers
from tests.helpers.builds import check


def test_mutants_are_read_or_refused(seeds, tmp_path):
    trials = parsers.Trials(seeds / "python", tmp_path)
    for number in range(400):
        trials.run(number)
    assert trials.accepted > 100 and trials.refused > 100


def test_debug_information_that_unpacks_to_too_much():
    bomb = debug.IDENTIFIER + zlib.compress(b'{"a":[[],[],[]]' + b" " * (20 << 20) + b"}")
    with pytest.raises(depute.LoadError, match="damaged"):
        debug.decode(bomb)


class Trap:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_a_pickle_in_a_file_is_never_read(seeds, tmp_path):
    trap, file = Trap(tmp_path / "sprung"), (seeds / "python/tested").read_bytes()
    np.save(array := io.BytesIO(), np.array([trap]))
    item = bundle.Item(array.getvalue())
    tests = flatbuffer.encode(bundle.Bundle([bundle.Case("forward", [item], [item])]), b"DT01")
    keys = pte.parse(memoryview(file)).named_data
    for key, data in [(bundle.KEY, tests), *((key, pickle.dumps(trap)) for key in keys)]:
        contents = pte.parse(memoryview(file))
        contents.named_data[key] = memoryview(data)
        (path := tmp_path / "trap.pte").unlink(missing_ok=True)
        path.write_bytes(b"".join(pte.serialize(contents)))
        with pytest.raises(depute.LoadError):
            for use in parsers.uses_of_program(path):
                use()
    with pytest.raises(depute.LoadError):
        depute.load(pickle.dumps(trap))
    assert not trap.folder.exists()
    np.load(io.BytesIO(item.npy), allow_pickle=True)
    assert trap.folder.exists()


def test_loading_and_running_evaluate_nothing(seeds):
    """The first round imports what it needs. Python's audit events show what the second does."""
    script = """if True:
        import sys, numpy, depute
        def use():
            for path in sys.argv[1:]:
                module = depute.load(path, verify=True)
                module(*[numpy.ones(x.shape, x.dtype) for x in module.meta().inputs])
        use()
        seen = set()
        sys.addaudithook(lambda event, _: seen.add(event))
        use()
        print(*seen)
    """
    files = [seeds / "python" / name for name in ("tested", "state", "loop", "alternatives")]
    events = check(sys.executable, "-c", script, *files).split()
    risky = (
        "exec",
        "compile",
        "import",
        "pickle",
        "marshal",
        "subprocess",
        "ctypes",
        "os.",
        "open",
    )
    assert not [event for event in events if event.startswith(risky)]


@pytest.mark.parametrize("name", ["os", "os:getcwd", "../evil", "/bin/sh"])
def test_a_backend_is_never_looked_for_by_the_file_s_word(seeds, name):
    contents = pte.parse(memoryview((seeds / "python/dense").read_bytes()))
    contents.blobs.append(memoryview(b"blob"))
    contents.plans[0].delegates = [pte.schema.Delegate(name, pte.schema.BlobReference(1, 0), [])]
    with pytest.raises(depute.BackendError, match="needs the backend"):
        depute.load(b"".join(pte.serialize(contents)))


@pytest.mark.parametrize(
    "template",
    [
        "{{ cycler.__init__.__globals__.os.mkdir(folder) }}",
        "{{ raise_exception.__globals__.__builtins__.__import__('os').mkdir(folder) }}",
        "{{ '{0.__globals__[re].enum.sys.modules[os].mkdir}'.format(strftime_now) }}",
        "{% include folder %}",
    ],
)
def test_a_chat_template_cannot_reach_python(template, tmp_path):
    import tokenizers

    from depute import _native

    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    chat = {"template": template, "variables": {"folder": str(tmp_path / "sprung")}}
    with pytest.raises(depute.LoadError, match="chat template fails"):
        _native.Tokenizer(tokenizer.to_str(), json.dumps(chat)).encode_chat('[{"content": "a"}]')
    assert not (tmp_path / "sprung").exists()
