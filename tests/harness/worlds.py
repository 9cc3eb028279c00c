"""Random modules that define and use our exported names, and random ways to load them.

Each definition answers with a number of its own, and each module prints what its references reach.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random

from harness import compiler, toy
from harness.cache import digest, fill_once

FUNCTIONS = ["cudaRuntimeGetVersion", "cudaGetDeviceCount", "cuDriverGetVersion"]
VARIABLE = "cuInit"
MARKERS = ["cudaGetErrorName", "cuGetErrorName"]
RUNTIMES, MODULES = 4, 10

# Each use needs another kind of relocation.
USES_OF_A_FUNCTION = {
    "call": "static int use_{name}(int *out) {{ return {name}(out) * 2; }}",
    "tail call": "static int use_{name}(int *out) {{ return {name}(out); }}",
    "address": "#define use_{name} {name}",
    "data": "static function *volatile use_{name} = {name};",
    "look-up": '#define use_{name} dlsym(RTLD_DEFAULT, "{name}")',
}
USES_OF_THE_VARIABLE = {
    "address": "#define use_{name} {name} + 1",
    "data": "static int *volatile use_{name} = {name} + 1;",
}
LINKINGS = [
    ["-Wl,-z,lazy"],
    ["-Wl,-z,lazy"],
    ["-Wl,-z,now,-z,relro"],
    ["-fno-plt", "-Wl,-z,relro"],
    ["-Wl,-z,lazy,--hash-style=sysv"],
]


@dataclass(frozen=True)
class Module:
    path: Path
    names: frozenset[str]  # that it or anything that it needs defines


@dataclass(frozen=True)
class Nature:
    """Some features do not meet in one world. The manual lists what stays inexact if they do."""

    # Definers use and need each other, and may never be unloaded. Such a world closes nothing.
    is_tangled: bool
    # A deep-bound library's `dlsym` passes the shim by. Such a world has no look-ups.
    binds_deeply: bool
    # None, one or all of the definers, since two versions hide a third library that has none.
    versioned: Container[int]


@dataclass(frozen=True)
class World:
    nature: Nature
    host: Path
    modules: list[Path]
    broken: Path  # needs a library that cannot be found


def _definition(random: Random, name: str, number: int) -> str:
    if name == VARIABLE:
        return f"int {name}[2] = {{{number * 1000}, {number * 1000 + 500}}};"
    body = f"(int *out) {{ *out = {number * 10 + FUNCTIONS.index(name)}; return 0; }}"
    if random.random() > 0.1:
        return f"__attribute__((noipa)) int {name}{body}"
    return (
        f"static int real_{name}{body}\n"
        f"static function *choose_{name}(void) {{ return real_{name}; }}\n"
        f'function {name} __attribute__((ifunc("choose_{name}")));'
    )


def _source(
    random: Random, nature: Nature, number: int, defined: set[str], in_reach: frozenset[str]
) -> str:
    keeps_to_itself = bool(defined) and not nature.is_tangled
    ways = list(USES_OF_A_FUNCTION.items())
    if nature.binds_deeply or keeps_to_itself:
        ways = [way for way in ways if way[0] != "look-up"]
    lines = ['#include "programs/loader/world.h"']
    lines += [_definition(random, name, number) for name in sorted(defined)]
    if defined and random.random() < 0.8:
        lines += [f"void {marker}(void) {{}}" for marker in MARKERS]
    probes = []
    for name in sorted(defined) if keeps_to_itself else [*FUNCTIONS, VARIABLE]:
        is_weak = name not in defined and random.random() < 0.4
        # A few use what they do not link, and rely on whoever loads them.
        if random.random() > (0.8 if is_weak or name in in_reach else 0.1):
            continue
        weak = "__attribute__((weak))" * is_weak
        if name == VARIABLE:
            how, use = random.choice(list(USES_OF_THE_VARIABLE.items()))
            lines += [f"extern int {name}[2] {weak};", use.format(name=name)]
            show, reached = "show_variable", f"use_{name}"
        else:
            how, use = random.choice(ways)
            lines += [f"function {name} {weak};", use.format(name=name)]
            show, reached = "show_call", f"use_{name}"
        reached = f"{name} ? {reached} : 0" if is_weak else reached
        probes.append(f'{show}("module {number}, {name}, {"weak " * is_weak}{how}", {reached});')
    lines += [
        f'static void probe(void) {{ puts("module {number}"); {" ".join(probes)} }}',
        f"__attribute__((constructor)) static void in(void) {{ enrol({number}, probe); probe(); }}",
        f"__attribute__((destructor)) static void out(void) {{ enrol({number}, 0); }}",
    ]
    return "\n".join(lines) + "\n"


def _file(text: str) -> Path:
    def write(folder: Path) -> None:
        (folder / "module.c").write_text(text)

    return fill_once(compiler.BUILDS / f"world-{digest(text)}", write) / "module.c"


def _module(random: Random, nature: Nature, number: int, earlier: list[Module]) -> Module:
    """The first few are runtimes. A later one may define a name too, as an interposer does."""
    is_runtime = number <= RUNTIMES
    needs = random.sample(earlier, min(len(earlier), random.choice([0, 1, 1, 2])))
    needs = needs if not is_runtime or random.random() < 0.3 * nature.is_tangled else []
    odds = 0.75 if is_runtime else 0.15 * nature.is_tangled
    defined = {name for name in [*FUNCTIONS, VARIABLE] if random.random() < odds}
    names = frozenset(defined).union(*(module.names for module in needs))
    source = _file(_source(random, nature, number, defined, names))
    flags = [*random.choice(LINKINGS), *compiler.link_to(*(module.path for module in needs))]
    flags += ["-Wl,--default-symver"] if number in nature.versioned else []
    return Module(compiler.library(f"libm{number}.so", [source], *flags), names)


@cache
def world(seed: int) -> World:
    random = Random(seed)
    versioned = random.choice([(), (random.randint(1, RUNTIMES),), range(1, MODULES + 1)])
    nature = Nature(is_tangled=seed % 3 == 2, binds_deeply=seed % 4 == 1, versioned=versioned)
    modules: list[Module] = []
    for number in range(1, MODULES + 1):
        modules.append(_module(random, nature, number, modules))
    # In some worlds the program links a runtime and uses it, with copies of its variables.
    linked = random.sample(modules[:RUNTIMES], random.random() < 0.4)
    names = frozenset().union(*(module.names for module in linked))
    flags: list[compiler.Flag] = ["-rdynamic", "-Wl,--unresolved-symbols=ignore-all"]
    flags += random.choice([[], ["-fno-pie", "-no-pie"]])
    flags += compiler.link_to(*(module.path for module in linked))
    own = [_file(_source(random, nature, 0, set(), names))] if linked else []
    host = compiler.program("world", [toy.SOURCES / "world.c", *own], *flags)
    broken = toy.library("libbroken.so", "audit.c", "-Wl,--no-as-needed", toy.runtime(1))
    return World(nature, host, [module.path for module in modules], broken)


def steps(random: Random, world: World, count: int) -> list[str]:
    """Arguments for the world's host."""
    opened: list[Path] = []
    chosen = []
    for _ in range(count):
        dice = random.random()
        if dice < 0.1:
            chosen.append(f"fail:{world.broken}")
        elif dice < 0.45 and opened and not world.nature.is_tangled:
            chosen.append(f"close:{opened.pop(random.randrange(len(opened)))}")
        else:
            odds = {"lazy": 0.5, "global": 0.25, "deep": 0.3 * world.nature.binds_deeply}
            how = [word for word, chance in odds.items() if random.random() < chance]
            opened.append(random.choice(world.modules))
            chosen.append(f"{'-'.join(['open', *how])}:{opened[-1]}")
    return chosen
