"""Writes the fuzzers' seeds: `python -m tests.fuzz.seeds FOLDER`."""

import sys
from pathlib import Path

from tests import RELEASED
from tests.fuzz import kernel_seeds, model_seeds, text_seeds


def write(folder):
    """FOLDER/python has whole files. Each other folder is for the target of its name."""
    whole = {name: program.buffer for name, program in model_seeds.programs()}
    kernels = enumerate(kernel_seeds.seeds())
    trained = RELEASED / "training_v1"
    groups = {
        "program": {
            **{f"{i}-{name.replace('::', '-')}": file for i, (name, file) in kernels},
            **{name: model_seeds.lean(file) for name, file in whole.items()},
            "training": model_seeds.lean(trained.with_suffix(".pte").read_bytes()),
            "trained": b"".join(trained.with_suffix(s).read_bytes() for s in (".pte", ".ptd")),
            "apart": model_seeds.with_weights(whole["dense"]),
        },
        "cli": {
            **{f"{i}.npy": file for i, file in enumerate(model_seeds.arrays())},
            "tested": model_seeds.lean(whole["tested"]),
        },
        "text": dict(text_seeds.seeds()),
        "python": whole,
    }
    for group, files in groups.items():
        (folder / group).mkdir(parents=True, exist_ok=True)
        for name, file in files.items():
            (folder / group / name).write_bytes(file)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
