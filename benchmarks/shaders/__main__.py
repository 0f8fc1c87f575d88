"""Print the table of the Vulkan backend's README: each hot shader, compiled for four GPUs.

A cell has the registers of an invocation, and the share of multiply-adds in the inner loop. The
exit status is 1 if any shader spills. The first call downloads about 150 MB of Debian's packages.
"""

import argparse
import sys

from benchmarks.shaders import mesa, reports
from benchmarks.shaders.layers import layers


def _cell(report: reports.Report) -> str:
    notes = [f"{report.registers}", f"{report.share:.0%}"]
    notes += [report.path] * bool(report.path)
    return ", ".join(notes + [f"**{report.spills} spills**"] * (report.spills > 0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", nargs="+", choices=mesa.GPUS, default=list(mesa.GPUS))
    parser.add_argument("--only", default="", metavar="TEXT", help="layers with this in the name")
    options = parser.parse_args()
    if lacking := mesa.missing():
        parser.error(lacking)
    if not (chosen := [layer for layer in layers() if options.only in layer.name]):
        parser.error(f"no layer has {options.only!r} in its name")
    (folder := mesa.BUILD / "reports").mkdir(parents=True, exist_ok=True)
    blobs = [folder / f"{number}.blob" for number in range(len(chosen))]
    for path, layer in zip(blobs, chosen, strict=True):
        path.write_bytes(layer.blob())
    gpus = {name: mesa.GPUS[name] for name in options.gpus}
    mesa.build_plugin()
    compilers = {each: mesa.build_compiler(each) for each in {g.machine for g in gpus.values()}}
    columns = []
    for name, gpu in gpus.items():
        print(f"{gpu.name} ...", file=sys.stderr)
        output = gpu.run(compilers[gpu.machine], *blobs)
        (folder / f"{name}.txt").write_text(output)
        # If a layer dispatches its shader more than once, report on the first dispatch.
        found = {(r.blob, r.shader): r for r in reversed(reports.read(output, gpu.driver))}
        columns.append([found[number, layer.shader] for number, layer in enumerate(chosen)])
    print(f"Mesa {mesa.version()}. Each driver's statistics and assembly are in {folder}.\n")
    print(f"| Layer | {' | '.join(gpu.name for gpu in gpus.values())} |")
    print(f"|---{'|---' * len(gpus)}|")
    for layer, *row in zip(chosen, *columns, strict=True):
        print(f"| {layer.name} | {' | '.join(map(_cell, row))} |")
    return any(report.spills for column in columns for report in column)


if __name__ == "__main__":
    sys.exit(main())
