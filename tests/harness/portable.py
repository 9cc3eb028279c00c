"""The build that is shipped. It is linked against an old glibc, and so runs on any later one."""

from pathlib import Path

from harness import fixtures
from harness.cache import ROOT

SYSROOT = "x86_64-conda-linux-gnu/sysroot"


def sysroot() -> Path:
    return fixtures.OLD_GLIBC.path / SYSROOT


def link_flags() -> list[str]:
    """The linker stays the system's.

    Zig's would embed an unwinder of its own, through which a C++ exception cannot pass.
    """
    folders = [sysroot() / "lib64", sysroot() / "usr/lib64"]
    return [
        f"--sysroot={sysroot()}",
        *(f"-{flag}{folder}" for folder in folders for flag in "BL"),
        # The system's libgcc_s wants the system's glibc, but we use none of that from it.
        "-Wl,--allow-shlib-undefined",
    ]


def cargo_variables() -> dict[str, str]:
    """With these, `cargo build --release` builds what is shipped."""
    return {
        "CARGO_TARGET_DIR": str(ROOT / "target/portable"),
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(f"-Clink-arg={flag}" for flag in link_flags()),
    }
