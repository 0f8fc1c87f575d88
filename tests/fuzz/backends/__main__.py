"""Fuzzes the native backends' blobs: python -m tests.fuzz.backends [--seconds N] [BACKEND ...]

Corpora stay in build/fuzz-backends, so each run goes on from the last. A case that breaks a backend
is written there too. Once the fault is fixed, move the case to findings/BACKEND.
"""

import argparse
import subprocess
import sys

from tests.fuzz.backends.build import BACKENDS, BUILD, HERE, build, environment


def fuzz(name, seconds, shaders):
    seeds, corpus = BUILD / f"{name}-seeds", BUILD / f"{name}-corpus{'-shaders' * shaders}"
    if not seeds.exists():
        from tests.fuzz.backends.seeds import files, write

        write(name, seeds, list(files(name)))
    corpus.mkdir(exist_ok=True)
    folders = [corpus, seeds, *(HERE / "findings").glob(name)]
    settings = {
        "max_total_time": seconds,
        "timeout": 60,
        "len_control": 0,
        "entropic": 0,
        "print_final_stats": 1,
        "artifact_prefix": f"{BUILD}/{name}-",
    }
    command = [build(name, "fuzzer"), *(f"-{key}={value}" for key, value in settings.items())]
    return subprocess.run([*command, *folders], env=environment(name, shaders)).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", help=f"some of: {' '.join(BACKENDS)}")
    parser.add_argument("--seconds", type=int, default=180, help="for each backend")
    parser.add_argument("--shaders", action="store_true", help="also run Vulkan's shaders")
    given = parser.parse_args()
    names = given.backends or BACKENDS
    if unknown := set(names) - set(BACKENDS):
        parser.error(f"there is no native backend {', '.join(unknown)}")
    if broken := [name for name in names if not fuzz(name, given.seconds, given.shaders)]:
        sys.exit(f"Found faults in {', '.join(broken)}. The cases are in {BUILD}")


if __name__ == "__main__":
    main()
