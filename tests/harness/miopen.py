"""MIOpen and a stand-in for it over the real HIP, on a GPU whose memory the host may not read."""

from functools import cache
from pathlib import Path

from harness import amd, compiler, fixtures, rocm
from harness.cache import TESTS
from harness.compiler import Flag
from harness.debian import LIBRARIES
from harness.headers import Headers
from harness.process import Setup

_SIM = TESTS / "sim"


def _hip_headers() -> tuple[Flag, ...]:
    return "-D__HIP_PLATFORM_AMD__", f"-isystem{fixtures.HIP_HEADERS[6].path}/include"


def headers() -> Headers:
    """The stand-in's, since no registry that the tests use has MIOpen's own."""
    return Headers("miopen", 3, "hipStream_t", (*_hip_headers(), f"-include{_SIM}/miopen/miopen.h"))


def machine(folder: Path) -> Setup:
    return Setup((_hsa_with_small_bar(),), amd.machine(folder, [amd.RX7900]).variables)


@cache
def program(hip: str) -> Path:
    flags = (*_hip_headers(), *rocm.link_flags(hip))
    library = compiler.library("libMIOpen.so.1", [_SIM / "miopen/miopen.c"], *flags)
    source = TESTS / "programs/miopen/ctc_loss.c"
    return compiler.program("ctc_loss", [source], *compiler.link_to(library), *flags, "-ldl")


def real_program() -> Path:
    """The same call to Debian's MIOpen 7.2, over the HIP that it was built for."""
    folder = fixtures.MIOPEN.path / LIBRARIES
    linked = compiler.link_to(folder / "libMIOpen.so.1", folder / "libamdhip64.so.7")
    source = TESTS / "programs/miopen/real_ctc_loss.c"
    flags = (*_hip_headers(), *linked, *rocm.built_for(folder))
    return compiler.program("real_ctc_loss", [source], *flags)


@cache
def _hsa_with_small_bar() -> Path:
    return compiler.library(
        "libhsa-runtime64.so.1",
        [*sorted(_SIM.glob("hsa/*.c")), _SIM / "kfd/sysroot.c", _SIM / "miopen/small_bar.c"],
        f"-isystem{fixtures.HIP['6.3.3'].path}/include",
        f"-Wl,--version-script={_SIM}/hsa/exports.map,--wrap=touch",
        *("-O0", "-Wno-unused-parameter"),
    )
