"""Reads the output of compile.cpp: registers, spills, and the inner loop's instruction mix."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """How one of Mesa's drivers names its statistics and prints its assembly."""

    registers: str
    # Any of these is nonzero if the shader spills, or keeps an array in memory.
    spills: tuple[str, ...]
    # The rest are regular expressions. A jump's target is a label, or else a count of instructions.
    instruction: str
    label: str
    jump: str
    # An instruction that never falls through: an unconditional jump, or the end of the program.
    leaves: str
    multiply_add: str


DIALECTS = {
    "freedreno": Dialect(
        "Registers used",
        ("STP Count", "LDP Count"),
        instruction=r"[a-z(]",
        label=r"(l\d+):",
        jump=r"#(l\d+)",
        leaves=r"\bjump ",
        multiply_add=r"\b(mad\.f\d\d|dp4acc)",
    ),
    "panfrost": Dialect(
        "Registers used",
        ("Spills", "Fills"),
        instruction=r"\s+[A-Z]",
        label=r"(?!)",
        jump=r"BRANCHZ.*offset:(-?\d+)",
        leaves=r"BRANCHZ.eq\S* 0x0,",
        multiply_add=r"\b(FMA\.|IDP)",
    ),
    "radeon": Dialect(
        "VGPRs",
        ("Spilled VGPRs", "Spilled SGPRs", "Scratch size"),
        instruction=r"\t[a-z]",
        label=r"(BB\d+):",
        jump=r"branch\w* (BB\d+)",
        leaves=r"\bs_(branch|endpgm)",
        multiply_add=r"\bv_(dual_|pk_)?(fma|dot4|wmma)",
    ),
    "nouveau": Dialect(
        "Number of GPRs",
        ("Spills to memory", "Fills from memory", "SLM size"),
        instruction=r".*// delay",
        label=r"block\S* \d+ (L\d+)",
        jump=r"\bbra .*?(L\d+)",
        leaves=r"^\s+(bra pT|exit)",
        multiply_add=r"= (ffma|hfma2|idp4|hmma)",
    ),
}


@dataclass(frozen=True)
class Report:
    # The blob's index among the arguments of compile.cpp.
    blob: int
    shader: str
    # The shader's variant, such as "IntegerDot". It is empty for the generic variant.
    path: str
    registers: int
    spills: int
    # The share of multiply-adds among the instructions of the innermost loop that has the most.
    share: float


def _parse(assembly: str, dialect: Dialect) -> tuple[list[str], dict[int, int]]:
    """Return the instructions, and a map from each jump's index to its target's index."""
    code: list[str] = []
    labels: dict[str, int] = {}
    targets: dict[int, str] = {}
    for line in assembly.splitlines():
        if label := re.match(dialect.label, line):
            labels[label[1]] = len(code)
        elif re.match(dialect.instruction, line):
            if jump := re.search(dialect.jump, line):
                targets[len(code)] = jump[1]
            # Adreno folds repeats of an instruction, and the nops after it, into one line.
            repeats, nops = (re.search(rf"\({kind}(\d)\)", line) for kind in ("rpt", "nop"))
            code += [line] * (1 + int(repeats[1] if repeats else 0))
            code += ["nop"] * int(nops[1] if nops else 0)
    return code, {
        at: labels[to] if to in labels else at + 1 + int(to) for at, to in targets.items()
    }


def _reached(edges: dict[int, list[int]], start: int, stop: int = -1) -> set[int]:
    """Return the nodes reachable from `start`, without following the edges out of `stop`."""
    found, waiting = set(), [start]
    while waiting:
        if (at := waiting.pop()) not in found:
            found.add(at)
            waiting += edges.get(at, []) if at != stop else []
    return found


def _loops(code: list[str], jumps: dict[int, int], dialect: Dialect) -> dict[int, set[int]]:
    """Return the natural loops by their headers. Compilers lay out a loop's blocks in any order."""
    after = {at: [at + 1] for at, line in enumerate(code) if not re.search(dialect.leaves, line)}
    for at, target in jumps.items():
        after.setdefault(at, []).append(target)
    before: dict[int, list[int]] = {}
    for at in _reached(after, 0):
        for following in after.get(at, []):
            before.setdefault(following, []).append(at)
    loops: dict[int, set[int]] = {}
    for header, sources in before.items():
        for source in sources if len(sources) > 1 else ():
            # The edge from `source` is a back edge if `header` dominates `source`.
            if 0 not in (body := _reached(before, source, header)):
                loops.setdefault(header, set()).update(body)
    return loops


def inner_loop(assembly: str, dialect: Dialect) -> list[str]:
    """Return the instructions of the innermost loop that has the most multiply-adds."""
    code, jumps = _parse(assembly, dialect)
    loops = _loops(code, jumps, dialect)
    bodies = [body for body in loops.values() if not any(other < body for other in loops.values())]
    # The code outside all loops is a candidate too, since a loop may have been fully unrolled.
    bodies.append(set(range(len(code))).difference(*loops.values()))

    def multiply_adds(body: set[int]) -> int:
        return sum(bool(re.search(dialect.multiply_add, code[at])) for at in body)

    return [code[at] for at in sorted(max(bodies, key=multiply_adds))]


def read(output: str, driver: str) -> list[Report]:
    dialect, reports = DIALECTS[driver], []
    for part in output.split("@dispatch ")[1:]:
        head, _, assembly = part.partition("@assembly\n")
        blob, label = head.splitlines()[0].split(",")
        shader, _, path = label.partition("/")
        numbers = {name: float(n) for name, n in re.findall(r"@statistic (.*)=(.*)", head)}
        loop = inner_loop(assembly, dialect)
        share = sum(bool(re.search(dialect.multiply_add, line)) for line in loop) / len(loop)
        # Adreno's driver counts registers in vectors of four.
        registers = int(numbers[dialect.registers]) * (4 if driver == "freedreno" else 1)
        spills = int(sum(numbers[name] for name in dialect.spills))
        reports.append(Report(int(blob), shader, path, registers, spills, share))
    return reports
