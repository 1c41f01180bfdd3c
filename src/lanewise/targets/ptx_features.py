"""Which features a piece of PTX needs, judged by its instructions and special registers.

The names are those of the target table. An instruction that no rule knows needs nothing as far as
this module can tell, and is left for ptxas to judge.
"""

from __future__ import annotations

import re
from functools import cache

_FP8 = r"\.e[45]m[23]"
_PLAIN = r"(add|sub|mul|fma|min|max|neg|abs|setp?|tanh|ex2)\."

# The first rule that matches an instruction decides, so the more demanding ones come first.
_RULES = (
    (r"tensormap\.replace\.", "tensormap_replace"),
    (r"setmaxnreg\.", "setmaxnreg"),
    (rf"wgmma\.mma_async.*{_FP8}", "wgmma_fp8"),
    (r"wgmma\.mma_async", "wgmma_f16"),
    (r"tcgen05\.ld\.red\.", "tcgen05_ld_red"),
    (r"tcgen05\.(ld|st|wait::)", "tcgen05_ld"),
    (r"tcgen05\.mma.*kind::i8", "tcgen05_mma_int8"),
    (r"tcgen05\.mma.*block_scale", "tcgen05_mma_block_scale"),
    (r"tcgen05\.mma", "tcgen05_mma_f16"),
    (r"tcgen05\.(alloc|dealloc|relinquish)", "tcgen05_alloc"),
    (r"clusterlaunchcontrol\..*multicast", "clusterlaunchcontrol_multicast"),
    (r"clusterlaunchcontrol\.", "clusterlaunchcontrol"),
    (r"mma\.sp.*kind::mxf4", "mma_sparse_block_scale_mxf4"),
    (r"mma\..*kind::mxf4nvf4", "mma_block_scale_nvf4"),
    (r"mma\..*kind::mxf4", "mma_block_scale_mxf4"),
    (r"mma\..*kind::mxf8f6f4", "mma_block_scale_mxf8f6f4"),
    (r"mma\..*kind::f8f6f4", "mma_f8f6f4"),
    (rf"mma\.sp.*{_FP8}", "mma_sparse_fp8"),
    (r"mma\.sp", "mma_sparse_f16"),
    (rf"mma\..*{_FP8}", "mma_fp8"),
    (r"mma\..*m16n8k.*\.f64", "mma_f64_m16n8k8"),
    (r"w?mma\..*\.f64", "mma_f64_m8n8k4"),
    (r"w?mma\..*\.tf32", "mma_tf32"),
    (r"w?mma\..*\.bf16", "mma_bf16"),
    (r"mma\..*m16n8k.*\.s32", "mma_int8_m16n8k32"),
    (r"mma\..*m8n8k16", "mma_int8_m8n8k16"),
    (r"mma\..*m16n8k16", "mma_f16_m16n8k16"),
    (r"mma\..*m16n8k8", "mma_f16_m16n8k8"),
    (r"ldmatrix\..*\.b8", "ldmatrix_b8"),
    (r"ldmatrix\.", "ldmatrix"),
    (r"stmatrix\..*\.b8", "stmatrix_b8"),
    (r"stmatrix\.", "stmatrix"),
    (r"movmatrix\.", "movmatrix"),
    (r"redux\..*\.f32", "redux_f32"),
    (r"redux\.", "redux_int"),
    (r"elect\.", "elect"),
    (r"cp\.async\.bulk\..*(gather4|scatter4)", "cp_async_bulk_tensor_gather4"),
    (r"cp\.async\.bulk\.tensor.*multicast", "cp_async_bulk_tensor_multicast"),
    (r"cp\.async\.bulk\..*im2col", "cp_async_bulk_tensor_im2col"),
    (r"cp\.async\.bulk\.(prefetch\.)?tensor|prefetch\..*tensormap", "cp_async_bulk_tensor"),
    (r"cp\.reduce\.async\.bulk", "cp_reduce_async_bulk"),
    (r"cp\.async\.bulk", "cp_async_bulk"),
    (r"cp\.async\.", "cp_async"),
    (r"mbarrier\.try_wait", "mbarrier_try_wait"),
    (r"mbarrier\..*(expect_tx|complete_tx)", "mbarrier_expect_tx"),
    (r"mbarrier\.test_wait", "mbarrier_test_wait"),
    (r"fence\.proxy\.(async|tensormap)|tensormap\.cp_fenceproxy", "fence_proxy_async"),
    (rf"multimem\..*{_FP8}", "multimem_fp8"),
    (r"multimem\.", "multimem"),
    (r"barrier\.cluster\.", "barrier_cluster"),
    (r"(mapa|getctarank)\.", "mapa"),
    (r"griddepcontrol\.", "griddepcontrol"),
    (r"%(n?clusterid|cluster_n?cta|is_explicit_cluster)|[^%].*[.:]cluster\b", "clusterid"),
    (r"mbarrier\.", "mbarrier_init"),
    (r"cvt\.rs\.", "cvt_stochastic"),
    (r"cvt\..*\.ue8m0", "cvt_ue8m0"),
    (r"cvt\..*\.e2m1", "cvt_fp4"),
    (r"cvt\..*\.(e2m3|e3m2)", "cvt_fp6"),
    (rf"cvt\..*{_FP8}", "cvt_fp8"),
    (r"cvt\..*\.tf32", "cvt_tf32"),
    (r"cvt\..*(bf16(x2)?\.f32|f32\.bf16)", "cvt_bf16"),
    (r"(atom|red)\..*\.b128", "atom_b128"),
    (r"(atom|red)\..*\.v[248]\.", "atom_vector_f32"),
    (r"(atom|red)\..*\.bf16", "atom_bf16"),
    (r"(atom|red)\..*\.f16x2", "atom_f16x2"),
    (r"(ld|st)\..*\.(v8\.[bfsu]32|v4\.[bfsu]64)", "ld_256bit"),
    (rf"{_PLAIN}.*f32x2", "f32x2_fma"),
    (r"tanh\..*bf16", "tanh_approx_bf16"),
    (r"tanh\.", "tanh_approx_f32"),
    (r"(fma|min|max|neg|abs)\..*bf16", "bf16_fma"),
    (rf"({_PLAIN}|cvt\.).*bf16", "bf16_add_mul"),
)
# What the rest of a family's instructions need, if no other member says more.
_FAMILIES = {"wgmma": "wgmma_f16", "tcgen05": "tcgen05_alloc"}

_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\])*"?|(//[^\n]*|/\*.*?\*/)|/\*.*', re.DOTALL)
_INSTRUCTION = re.compile(r"(?<![\w$.%])(?:[a-z][a-z0-9]*(?:\.[\w:]+)+|%[a-z_]*cluster\w*)")
_COOPERATES = re.compile(r"(bar|barrier|shfl|vote|match|redux|elect|mbarrier)\.|.*\.sync\b")


def without_comments(ptx: str) -> str:
    return _COMMENT_OR_STRING.sub(lambda found: " " if found[1] else found[0], ptx)


def _instructions(ptx: str) -> set[str]:
    return set(_INSTRUCTION.findall(without_comments(ptx)))


@cache
def _rule_for(instruction: str) -> int | None:
    return next((k for k, (rule, _) in enumerate(_RULES) if re.match(rule, instruction)), None)


def needed_by(ptx: str) -> tuple[str, ...]:
    """The features that `ptx` needs, the most demanding first."""
    instructions = _instructions(ptx)
    rules = sorted({rule for each in instructions if (rule := _rule_for(each)) is not None})
    features = [_RULES[rule][1] for rule in rules]
    for family, least in _FAMILIES.items():
        used = any(each.startswith(f"{family}.") for each in instructions)
        if used and not any(feature.startswith(family) for feature in features):
            features.insert(0, least)
    return tuple(features)


def cooperates(ptx: str) -> bool:
    """Whether `ptx` has an instruction whose outcome depends on other threads reaching it."""
    return any(map(_COOPERATES.match, _instructions(ptx)))
