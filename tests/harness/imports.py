"""Which of a Rust crate's files import which, read from the source so that every `cfg` counts.

A file imports the file that defines each item it names, wherever the name is re-exported on the
way. A `mod` line or a `pub use` is no import until the file uses what it names.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

RustPath = tuple[str, ...]
Graph = dict[Path, dict[Path, str]]  # importer -> imported -> one of the paths that it names

_TOKEN = re.compile(
    r"""
    //[^\n]* | /\*.*?\*/
    | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | [bc]?"(?:\\.|[^"\\])*"
    | b?'(?:\\.[^']*|[^'\\])'
    | (?P<code>\w+ | :: | \.\. | \S)
    """,
    re.VERBOSE | re.DOTALL,
)
_ITEM_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}


class Unreadable(Exception):
    """The crate's modules are not where their names say."""


@dataclass(eq=False)
class _Module:
    file: Path
    folder: Path  # where its children's files are
    parent: "_Module | None"
    items: set[str] = field(default_factory=set)
    children: dict[str, "_Module"] = field(default_factory=dict)
    # From `use`. A name can have a meaning for each platform, and globs are under "*".
    aliases: dict[str, list[RustPath]] = field(default_factory=lambda: defaultdict(list))
    mentions: set[RustPath] = field(default_factory=set)
    lists_children_by_macro: bool = False

    @property
    def root(self) -> "_Module":
        return self.parent.root if self.parent else self

    def walk(self) -> Iterator["_Module"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


_Meaning = _Module | Path  # a module, or the file that defines an item
_Visited = frozenset[tuple[_Module, str]]


def graph(root_file: Path) -> Graph:
    """The imports of the crate that starts at this lib.rs or main.rs."""
    root = _Module(root_file, root_file.parent, None)
    _read(root, _tokens(root_file))
    imports: Graph = {module.file: {} for module in root.walk()}
    for module in root.walk():
        for path in sorted(module.mentions):
            for meaning in _resolve(module, path, frozenset()):
                if isinstance(meaning, Path) and meaning != module.file:
                    imports[module.file].setdefault(meaning, "::".join(path))
    return imports


def cycles(imports: Graph) -> list[list[Path]]:
    """The shortest cycle through each import that is in one, starting from its least file."""
    found = set()
    for importer, imported in imports.items():
        for file in imported:
            if cycle := _shortest_chain(imports, file, importer):
                least = cycle.index(min(cycle))
                found.add((*cycle[least:], *cycle[:least]))
    return [list(cycle) for cycle in sorted(found)]


def _shortest_chain(imports: Graph, start: Path, end: Path) -> list[Path] | None:
    chains, seen = deque([[start]]), {start}
    while chains:
        chain = chains.popleft()
        if chain[-1] == end:
            return chain
        unseen = sorted(imports[chain[-1]].keys() - seen)
        seen.update(unseen)
        chains.extend([*chain, file] for file in unseen)
    return None


def _tokens(file: Path) -> deque[str]:
    """Without comments, strings and characters."""
    tokens = deque(match["code"] for match in _TOKEN.finditer(file.read_text()) if match["code"])
    if re.search(r"# \[ (cfg_attr \( [^]]*, )?path =", " ".join(tokens)):
        raise Unreadable(f"{file} has a #[path] attribute")
    return tokens


def _read(module: _Module, tokens: deque[str]) -> None:
    """Takes tokens up to the end of the module."""
    depth, previous, is_public, is_exported = 0, "", False, False
    while tokens and depth >= 0:
        token = tokens.popleft()
        following = tokens[0] if tokens else ""
        if token in ("{", "}", ";"):
            depth += {"{": 1, "}": -1, ";": 0}[token]
            is_public = False
        elif token == "pub":
            is_public = True
        elif token == "use" and following != "<":
            for name, path in _use_tree(tokens, ()):
                module.aliases[name].append(path)
                if not is_public and name != "*":
                    module.mentions.add(path)
        elif token == "mod" and following.isidentifier():
            _read_child(module, tokens)
            is_public = False
        elif token == "mod" and following == "$":
            module.lists_children_by_macro = True
        elif token == "macro_export":
            is_exported = True
        elif token == "macro_rules":
            module.items.add(tokens[1])
            if is_exported and module.parent:
                module.root.aliases[tokens[1]].append((*_path_of(module), tokens[1]))
            is_exported = False
        elif token in _ITEM_KEYWORDS:
            if depth == 0 and previous not in ("'", "*"):
                module.items.add(following)
        elif token.isidentifier() and previous not in (".", "::") and following != ":":
            mention: RustPath = (token,)
            while len(tokens) > 1 and tokens[0] == "::" and tokens[1].isidentifier():
                tokens.popleft()
                mention += (tokens.popleft(),)
            module.mentions.add(mention)
        previous = token
    if module.lists_children_by_macro:
        _read_listed_children(module)


def _read_listed_children(module: _Module) -> None:
    """A macro that says `mod $name` is taken to declare, and to use, each module that is named."""
    for name, *rest in sorted(module.mentions):
        if not rest and name not in module.children and _files_of(module.folder / name):
            _read_child(module, deque([name, ";"]))
            module.mentions.add((name, "_"))


def _files_of(folder: Path) -> list[Path]:
    return [file for file in (folder.with_suffix(".rs"), folder / "mod.rs") if file.exists()]


def _path_of(module: _Module) -> RustPath:
    return ("crate", *module.folder.relative_to(module.root.folder).parts)


def _read_child(parent: _Module, tokens: deque[str]) -> None:
    name = tokens.popleft()
    folder, file = parent.folder / name, parent.file
    if tokens.popleft() == ";":
        files = _files_of(folder)
        if not files:
            raise Unreadable(f"{parent.file} declares the module {name}, which has no file")
        file, tokens = files[0], _tokens(files[0])
    _read(parent.children.setdefault(name, _Module(file, folder, parent)), tokens)


def _use_tree(tokens: deque[str], path: RustPath) -> Iterator[tuple[str, RustPath]]:
    """Takes one tree of a `use`, and gives each name that it brings in, with its path."""
    while tokens[0] not in (",", "}", ";"):
        token = tokens.popleft()
        if token == "{":
            while tokens[0] != "}":
                yield from _use_tree(tokens, path)
                if tokens[0] == ",":
                    tokens.popleft()
            tokens.popleft()
            return
        if token in ("*", "as"):
            yield tokens.popleft() if token == "as" else "*", path
            return
        if token not in ("::", "$") and not (token == "self" and path):
            path += (token,)
    yield path[-1], path


def _resolve(module: _Module, path: RustPath, visited: _Visited) -> set[_Meaning]:
    """Nothing, if the path leads out of the crate."""
    meanings = _look_up(module, path[0], visited)
    for name in path[1:]:
        modules = [meaning for meaning in meanings if isinstance(meaning, _Module)]
        if not modules:
            break  # The rest names a part of an item.
        meanings = set()
        for inner in modules:
            found = _look_up(inner, name, visited)
            # An item that a macro defines cannot be seen, but it must be in that module.
            meanings |= found if found or name in inner.aliases else {inner.file}
    return meanings


def _look_up(module: _Module, name: str, visited: _Visited) -> set[_Meaning]:
    if name in ("crate", "self", "super"):
        return {{"crate": module.root, "self": module, "super": module.parent or module}[name]}
    meanings: set[_Meaning] = {module.file} if name in module.items else set()
    if name in module.children:
        meanings.add(module.children[name])
    if (module, name) in visited:
        return meanings
    visited |= {(module, name)}
    for path in module.aliases.get(name, []):
        meanings |= _resolve(module, path, visited)
    if not meanings and name not in module.aliases and (module, "*") not in visited:
        for path in module.aliases.get("*", []):
            for source in _resolve(module, path, visited | {(module, "*")}):
                if isinstance(source, _Module):
                    meanings |= _look_up(source, name, visited)
    return meanings
