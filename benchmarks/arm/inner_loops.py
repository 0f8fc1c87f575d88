"""Models the cycles of a loop's machine code with llvm-mca."""

import re
import subprocess

# How many vector multiplications each core starts in a cycle.
PIPES = {"neoverse-n1": 2, "neoverse-v2": 4}
_MULTIPLIES = re.compile(r"^\s*(fmla|[su]dot|[su]mmla|[su]m(?:ull|lal)2?)\s", re.MULTILINE)


def _llvm(tool: str, text: str, *words: str) -> str:
    command = [f"llvm-{tool}-22", *words]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def describe(code: bytes) -> list[str]:
    """Count instructions, multiplies and stack accesses, and give each core's share of peak."""
    listed = " ".join(map(hex, code))
    assembly = _llvm("mc", listed, "--disassemble", "--triple=aarch64", "--mattr=+all")
    multiplies, shares = len(_MULTIPLIES.findall(assembly)), []
    for core, pipes in PIPES.items():
        if "mmla" in assembly and core == "neoverse-n1":
            shares.append("-")
            continue
        report = _llvm("mca", assembly, "--mtriple=aarch64", f"--mcpu={core}", "--iterations=100")
        cycles = int(re.findall(r"Total Cycles:\s*(\d+)", report)[0]) / 100
        shares.append(f"{multiplies / pipes / cycles:.0%}")
    return [str(len(code) // 4), str(multiplies), str(assembly.count("[sp")), *shares]
