"""Debian's llama.cpp, with the HIP 6.4 and rocBLAS that it was built for."""

import struct
from math import prod
from pathlib import Path

from harness import fixtures, rocm
from harness.debian import LIBRARIES

_WIDTH, _VOCABULARY, _ALIGNMENT = 64, 64, 32


def command(tool: str, *wrapper: object) -> list[object]:
    """`wrapper` is a command that starts the tool."""
    root = fixtures.LLAMA_CPP.path
    libraries = root / LIBRARIES
    # Outside Debian's own paths, it finds its back ends only in the current folder.
    there = ["env", "-C", libraries / "ggml/backends0"]
    started = [*rocm.started_in(libraries, libraries / "llama"), root / "usr/bin" / tool]
    return [*there, *wrapper, *started]


def write_model(path: Path) -> Path:
    """A model of one layer, with no tokenizer and all weights zero."""
    numbers = {
        "context_length": 256,
        "embedding_length": _WIDTH,
        "block_count": 1,
        "feed_forward_length": _WIDTH,
        "attention.head_count": 1,
        "vocab_size": _VOCABULARY,
    }
    fields = [
        _text("general.architecture") + struct.pack("<I", 8) + _text("llama"),
        _text("tokenizer.ggml.model") + struct.pack("<I", 8) + _text("none"),
        _text("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", 6, 1e-5),
        *(_text(f"llama.{name}") + struct.pack("<II", 4, n) for name, n in numbers.items()),
    ]
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes: dict[str, tuple[int, ...]] = {
        "token_embd": (_WIDTH, _VOCABULARY),
        **{name: (_WIDTH,) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")},
        **{f"blk.0.{name}": (_WIDTH, _WIDTH) for name in matrices},
    }
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(shapes), len(fields)) + b"".join(fields)
    size = 0
    for name, shape in shapes.items():
        layout = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, size)
        header += _text(f"{name}.weight") + layout
        size += 4 * prod(shape)
    path.write_bytes(header + bytes(-len(header) % _ALIGNMENT + size))
    return path


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()
