"""The command's cost stays in proportion to a file's size, and no input steers the terminal."""

import json
import os
import pty
import shutil
import struct
import subprocess
import sys
from dataclasses import replace

import pytest

from harness import amd, nvidia
from harness.cache import TESTS
from harness.process import run, variables

STRTAB, DYNAMIC, DYNSYM, SYMTAB_SHNDX, PROGBITS = 3, 6, 11, 18, 1
LONG_NAME = b"\0.rodata\0libcu" + b"a" * 4000 + b"\0" * 2
AT_LONG_NAME = LONG_NAME.index(b"libcu")
STEERING = "a\x1b[2J\x07\x7f\x9b\rb"
REPORT = json.loads((TESTS / "formats/report-1.json").read_text())


def elf(kind, contents, more_sections=()):
    """Section 1 holds the strings, and section 2, named .rodata, `contents`."""

    def section(kind, size, link, offset):
        return struct.pack("<IIQQQQIIQQ", kind == PROGBITS, kind, 0, 0, offset, size, link, 0, 8, 0)

    sections = [bytes(64), section(STRTAB, len(LONG_NAME), 0, 64)]
    sections.append(section(kind, len(contents), 1, 64 + len(LONG_NAME)))
    sections += [section(*more, 64 + len(LONG_NAME)) for more in more_sections]
    body = LONG_NAME + contents
    fields = (3, 62, 1, 0, 0, 64 + len(body), 0, 64, 56, 0, 64, len(sections), 1)
    header = b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", *fields)
    return header + body + b"".join(sections)


def symbols(count):
    return struct.pack("<IBBHQQ", AT_LONG_NAME, 0x12, 0, 1, 0, 0) * count


def in_a_gibibyte(*command):
    return ["sh", "-c", 'ulimit -v 1048576; exec "$@"', "sh", *command]


LIBRARIES = {
    "symbols share a name": ("libcudart.so.12", lambda: elf(DYNSYM, symbols(400_000))),
    "sections overlap": (
        "libcudart.so.12",
        lambda: elf(
            DYNSYM, symbols(50_000), [(SYMTAB_SHNDX, 10**6 - 4 * n, 2) for n in range(2000)]
        ),
    ),
    "needs share a name": (
        "libctranslate2.so",
        lambda: elf(DYNAMIC, struct.pack("<QQ", 1, AT_LONG_NAME) * 400_000),
    ),
    "one endless string": ("libctranslate2.so", lambda: elf(PROGBITS, b"libcublas.so.xyz" * 10**6)),
}


@pytest.mark.parametrize("oddity", LIBRARIES)
def test_the_doctor_reads_a_library_in_proportion_to_its_size(shim, tmp_path, oddity):
    name, contents = LIBRARIES[oddity]
    (folder := tmp_path / "site/wheel/lib").mkdir(parents=True)
    (folder / name).write_bytes(contents())
    machine = nvidia.machine(tmp_path / "machine", [nvidia.T4])
    command = in_a_gibibyte(shim.command, "doctor", "--json", "--python", sys.executable)
    result = run(command, machine, variables(PYTHONPATH=tmp_path / "site"), timeout=30)
    found = [runtime["path"] for runtime in json.loads(result.stdout)["runtimes"]]
    assert (str(folder / name) in found) == (name == "libcudart.so.12")


def test_a_report_cannot_have_a_long_name_repeated_without_end(shim, tmp_path):
    fixes = [{"name": str(number), "state": "applied", "count": 1} for number in range(10_000)]
    (tmp_path / "0.json").write_text(json.dumps(REPORT | {"host": "a" * 10**6, "fixes": fixes}))
    result = run(in_a_gibibyte(shim.command, "report", tmp_path))
    assert (result.status, "name is too long" in result.stdout) == (1, True)


def on_terminal(command, *setups):
    ours, theirs = pty.openpty()
    environ = sum(setups, variables(NO_COLOR=1, TERM="xterm")).environ()
    with subprocess.Popen(command, env=environ, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        # It ends with an error, not with an empty read.
        with pytest.raises(OSError):
            while True:
                shown += os.read(ours, 1 << 16)
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


def assert_tamed(shown):
    assert "2J" in shown
    assert shown.replace("\n", "").isprintable(), ascii(shown)


@pytest.mark.parametrize(
    "arguments",
    [
        ["devices", "--sysroot", "{}/named"],
        ["devices", "--sysroot", "{}/named", "--json"],
        ["devices", "--sysroot", "{}/damaged"],
        ["doctor", "--sysroot", "{}/named", "--json"],
        ["doctor", "--sysroot", "{}/damaged"],
        ["doctor", "--python", "{}"],
        ["report", "{}"],
        ["report", "{}", "--json"],
        ["run", "--sysroot", "{}/damaged", "--devices", "0", "--", "true"],
        ["run", "{}"],
        ["path"],
    ],
    ids=" ".join,
)
def test_no_path_report_or_childs_answer_steers_the_terminal(shim, tmp_path, arguments):
    folder = tmp_path / STEERING
    amd.write_sysroot(folder / "damaged", [amd.MI100])
    (folder / "damaged/sys/devices/virtual/kfd/kfd/topology/nodes/1/properties").write_text("")
    # The name comes from NVML, which a child asks.
    nvml = nvidia.machine(folder / "named", [replace(nvidia.T4, name=STEERING)])
    (folder / "0.json").write_text(json.dumps(REPORT | {"host": STEERING}))
    for file in (shim.command, shim.library):
        shutil.copy(file, folder)
    command = [folder / "gpushim", *(argument.format(folder) for argument in arguments)]
    assert_tamed(on_terminal(command, nvml))


def test_nor_does_a_stray_argument(shim):
    shown = on_terminal([shim.command, "report", "one", "2J\x07\x9b\r"])
    assert_tamed(shown)
