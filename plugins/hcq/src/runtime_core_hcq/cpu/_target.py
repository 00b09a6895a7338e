"""The instruction sets that kernels are compiled for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from runtime_core import ArgumentError, DeviceUnavailable


@dataclass(frozen=True)
class Target:
    """An instruction set.

    Attributes:
        width: The 32-bit lanes of a vector, which is the subgroup size.
        needs: The features by which a host is known to run it.
        permute_intrinsic: LLVM's name for rearranging those lanes by a vector.
    """

    name: str
    architecture: str
    cpu: str
    width: int
    needs: tuple[str, ...]
    float16_casts: bool
    permute_intrinsic: str | None = None
    features: str = ""

    @property
    def triple(self) -> str:
        """LLVM's name for this architecture on the host's operating system."""
        return f"{self.architecture}-{llvm.get_process_triple().partition('-')[2]}"


_AVX2 = ("avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Best first.
TARGETS = {
    target.name: target
    for target in (
        Target(
            "avx512",
            "x86_64",
            "x86-64-v4",
            16,
            _AVX512,
            True,
            "x86.avx512.permvar.si.512",
        ),
        Target("avx2", "x86_64", "x86-64-v3", 8, _AVX2, True, "x86.avx2.permd"),
        Target("sse2", "x86_64", "x86-64", 4, (), float16_casts=False),
        Target("neon", "aarch64", "generic", 4, (), float16_casts=True),
    )
}


@cache
def _host_features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot tell on some systems
        return {}


def runnable_targets() -> list[Target]:
    """The targets that this machine can run, best first."""
    host = llvm.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    return [
        target
        for target in TARGETS.values()
        if target.architecture == host and all(map(_host_features().get, target.needs))
    ]


def find_target(name: str | None) -> Target:
    """The target of that name. By default the best, tuned for this very CPU."""
    runnable = runnable_targets()
    if name is not None and name not in TARGETS:
        raise ArgumentError(
            f"cpu has no target {name!r}", hint=f"use one of {', '.join(TARGETS)}"
        )
    if not runnable or (name is not None and TARGETS[name] not in runnable):
        raise DeviceUnavailable(
            f"this machine cannot run {name or 'x86-64 or aarch64'} code",
            hint=f"it can run: {', '.join(t.name for t in runnable) or 'no target'}",
        )
    if name is not None:
        return TARGETS[name]
    features = ",".join(
        f"{'+' if present else '-'}{feature}"
        for feature, present in sorted(_host_features().items())
    )
    return replace(runnable[0], cpu=llvm.get_host_cpu_name(), features=features)
