"""Random folders of libraries that link each other, for comparing a model with the real loader."""

import subprocess
from functools import cache
from pathlib import Path
from random import Random

from harness import compiler
from harness.cache import TESTS

NAMES = [f"lib{letter}.so.1" for letter in "abcdef"]
FOLDERS = ["one", "two", "three", "one/below"]
PROGRAM = TESTS / "programs/wheels/list_loads.c"


@cache
def _object(assembly: str) -> Path:
    source = compiler.BUILDS / f"tree-{abs(hash(assembly))}.s"
    source.write_text(assembly + '\n.section .note.GNU-stack, "", @progbits\n')
    built = compiler.program("tree.o", [source], "-c")
    source.unlink()
    return built


def _defining(symbol: str) -> Path:
    return _object(f".data\n.globl {symbol}\n{symbol}: .quad 0")


def _using(symbol: str) -> Path:
    return _object(f".data\n.quad {symbol}")


class Tree:
    """Each library has an `old` symbol and, in most copies, a `new` one. Some have versions."""

    def __init__(self, folder: Path, seed: int) -> None:
        self._folder, self._random = folder, Random(seed)
        random = self._random
        self._is_versioned = {name: random.random() < 0.5 for name in NAMES}
        (folder / "link").mkdir()
        for name in NAMES:
            self._library(folder / "link" / name, name, has_new=True, needs=[])
        for place in FOLDERS:
            (folder / place).mkdir()
        (folder / "alias").symlink_to("one/below")
        for index, name in enumerate(NAMES):
            for place in random.sample(FOLDERS, random.choice([2, 3, 3, 4])):
                self._copy(folder / place, name, NAMES[index + 1 :] + NAMES[:index][:1])

        self.roots = []
        for index in range(6):
            root = folder / random.choice([*FOLDERS, "alias"]) / f"root{index}.so"
            self._library(root, root.name, True, random.sample(NAMES, random.randint(1, 2)))
            self.roots.append(root)
        self.program = folder / "two/program"
        main = compiler.program("list_loads.o", [PROGRAM], "-c")
        subprocess.run(["cc", "-o", self.program, main, "-ldl", *self._paths("-Wl,")], check=True)

    def library_path(self) -> str:
        return self._random.choice([":", ";"]).join(self._some_folders(self._random.randint(0, 3)))

    def _copy(self, folder: Path, name: str, others: list[str]) -> None:
        random = self._random
        if random.random() < 0.1:
            folder = folder / "glibc-hwcaps" / random.choice(["x86-64-v2", "x86-64-v9"])
            folder.mkdir(parents=True, exist_ok=True)
        needs = random.sample(others, min(len(others), random.choice([0, 1, 1, 2])))
        file = self._library(folder / name, name, random.random() < 0.9, needs)
        fate, contents = random.random(), file.read_bytes()
        if fate < 0.03:
            file.write_text("INPUT(a linker script, and longer than the header of any ELF file is)")
        elif fate < 0.1:
            file.write_bytes(contents[:4] + b"\1" + contents[5:])  # 32 bits

    def _library(self, file: Path, name: str, has_new: bool, needs: list[str]) -> Path:
        random, own = self._random, name.split(".")[0]
        parts: list[object] = [_defining(f"{own}_old")]
        parts += [_defining(f"{own}_new")] if has_new else []
        parts += [_using(f"{one[:4]}_{random.choice(['old', 'new'])}") for one in needs]
        parts += [self._folder / "link" / one for one in needs]
        if self._is_versioned.get(name):
            new = random.choice([f"V2 {{ {own}_new; }} V1;"] * 3 + [""] * (not has_new))
            (script := self._folder / "versions").write_text(f"V1 {{ {own}_old; }}; {new}")
            parts += [f"--version-script={script}"]
        style = f"--hash-style={random.choice(['gnu', 'gnu', 'sysv', 'both'])}"
        command = ["ld", "-shared", "-soname", name, style, "-o", file, *parts, *self._paths("")]
        subprocess.run(list(map(str, command)), check=True)
        return file

    def _paths(self, prefix: str) -> list[str]:
        """Flags for an RPATH, a RUNPATH or neither."""
        if not (folders := self._some_folders(self._random.choice([0, 1, 2, 3]))):
            return []
        kind = self._random.choice(["enable", "disable"])
        return [f"{prefix}--{kind}-new-dtags", f"{prefix}-rpath={':'.join(folders)}"]

    def _some_folders(self, count: int) -> list[str]:
        absolute = [str(self._folder / place) for place in (*FOLDERS, "alias", "absent")]
        relative = ["$ORIGIN", "${ORIGIN}/../two", "$ORIGIN/..", "$ORIGIN/below/", "$ORIGINAL"]
        return self._random.sample(absolute + relative, count)
