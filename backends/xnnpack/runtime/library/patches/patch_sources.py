"""Edits a copy of XNNPACK's sources before the build, and fails if any patch no longer applies.

The edits make the x86 fp32 microkernels propagate NaN, as PyTorch and XNNPACK's Arm microkernels
do. The x86 min and max instructions return their second operand if either operand is NaN.

Usage: patch_sources.py XNNPACK_TREE, with cpuinfo's tree beside it
"""

import re
import sys
from collections.abc import Callable
from pathlib import Path

# A clamp only needs its bound as the first operand. The AVX microkernels already have that order.
CLAMPED = ("avgpool", "dwconv", "gemm", "igemm", "pavgpool", "qc8w-gemm", "vclamp", "vmulcaddc")
CLAMP = re.compile(r"(_mm_m(?:ax|in)_ps)\((\w+), (v(?:output_|y_)?m(?:in|ax))\)")

# In these files either operand may be NaN, so a NaN in the first operand is restored afterwards.
MIN_MAX_FILES = ("f32-maxpool/*-sse-*.c", "f32-vbinary/gen/f32-vm[ai][xn]*.c")
MIN_MAX = re.compile(r"\b_mm(\d*)_(maskz_)?(max|min)_ps\(")
KEEP_NAN = {
    "": "_mm_or_ps(_mm_OP_ps(a, b), _mm_cmpunord_ps(a, a))",
    "256": "_mm256_or_ps(_mm256_OP_ps(a, b), _mm256_cmp_ps(a, a, _CMP_UNORD_Q))",
    "512": "_mm512_mask_OP_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b)",
}

# What patches.cpp overrides at run time: the writable configs, and the microkernels in them.
OVERRIDDEN = (
    ("hardware", "static struct xnn_hardware_config hardware_config"),
    ("gemm", "static struct xnn_gemm_config f32_gemm_config"),
    ("gemm", "xnn_f32_gemm_minmax_ukernel_5x16__fma3_broadcast"),
    ("gemm", "static struct xnn_gemm_config qd8_f32_qb4w_gemm_config"),
    ("gemm", "xnn_qd8_f32_qb4w_gemm_minmax_ukernel_1x4c8__sse41_ld128"),
    ("unary-elementwise", "static struct xnn_unary_elementwise_config f32_sigmoid_config"),
    ("unary-elementwise", "xnn_f32_vsigmoid_ukernel__avx512f_rr2_lut32_p2_perm2_scalef_div"),
)


def keep_nan_in_min_max(text: str) -> str:
    helpers = ""
    for width, op in sorted({(width, op) for width, _, op in MIN_MAX.findall(text)}):
        vector, body = f"__m{width or 128}", KEEP_NAN[width].replace("OP", op)
        helpers += (
            f"static inline {vector} keep_nan_{op}({vector} a, {vector} b) {{ return {body}; }}\n"
            # The mask can be ignored, because masked lanes are never stored.
            f"#define keep_nan_maskz_{op}(mask, a, b) keep_nan_{op}(a, b)\n"
        )
    edited = MIN_MAX.sub(r"keep_nan_\2\3(", text)
    return f"#include <immintrin.h>\n{helpers}{edited}" if helpers else text


def edit(source: Path, pattern: str, change: Callable[[str], str]) -> None:
    before = {path: path.read_text("utf-8") for path in source.glob(pattern)}
    after = {path: change(text) for path, text in before.items()}
    if after == before:
        sys.exit(f"a patch to XNNPACK no longer applies: nothing in {pattern} matches it")
    for path, text in after.items():
        path.write_text(text, "utf-8")


def march_for_zig(flag: re.Match[str]) -> str:
    """Zig, which builds for Apple silicon, has -mcpu in place of -march."""
    beyond_m1 = "".join(name for name in ("+i8mm", "+bf16") if name in flag[0])
    return f"$<IF:$<BOOL:${{DEPUTE_ZIG}}>,-mcpu=apple_m1{beyond_m1},{flag[0]}>"


def mend_builds(tree: Path) -> None:
    """Make the sources compile on more toolchains, with no change to what they compute."""
    edit(tree, "CMakeLists.txt", lambda text: re.sub(r"-march=armv8\.2\S+", march_for_zig, text))
    # From GCC 13 on Arm, bfloat16 converts to _Float16 only by way of float.
    cast = "static_cast<TOut>(x);"
    by_float = "std::conditional_t<std::is_same<TIn, xnn_bfloat16>::value, float, TIn>"
    edit(
        tree / "src/reference",
        "unary-elementwise.cc",
        lambda text: text.replace(cast, f"static_cast<TOut>(static_cast<{by_float}>(x));"),
    )
    # cpuinfo uses a macro of windows.h that XNNPACK's build turns off.
    cpuinfo = tree.with_name("cpuinfo")
    edit(cpuinfo, "src/x86/windows/init.c", lambda text: re.sub(r"\bmax\(", "__max(", text))


if __name__ == "__main__":
    source = Path(sys.argv[1]) / "src"
    for family in CLAMPED:
        edit(source, f"f32-{family}/**/*-sse*.c", lambda text: CLAMP.sub(r"\1(\3, \2)", text))
    for pattern in MIN_MAX_FILES:
        edit(source, pattern, keep_nan_in_min_max)
    mend_builds(source.parent)
    for name, code in OVERRIDDEN:
        if code not in (source / "configs" / f"{name}-config.c").read_text():
            sys.exit(f"a patch to XNNPACK no longer applies: {name}-config.c lacks `{code}`")
