"""Turns keywords into variables. The command checks them, so that both accept the same."""

from __future__ import annotations

import os
import subprocess
import warnings
from datetime import timedelta

from gpushim._files import installed


def environ(**settings: object) -> dict[str, str]:
    """The variables that put a new process under gpushim, and no others.

    Each keyword is a flag of `gpushim run`. A list is joined with commas, a duration may be a
    `timedelta`, and `None` is left out. Raises `ValueError` for a setting or a value that is not
    understood.

        subprocess.run(command, env=os.environ | gpushim.environ(hang_after="5m"))
        ray.init(runtime_env={"env_vars": gpushim.environ(allocator="stateless")})
    """
    return variables(flags(settings))


def flags(settings: dict[str, object]) -> list[str]:
    """Only for a public function to call: a warning points at that one's caller."""
    for name, value in settings.items():
        if isinstance(value, (list, tuple)) and not value:
            message = f'gpushim: an empty list leaves `{name}` unset; to ask for none, pass "none"'
            warnings.warn(message, stacklevel=3)
    given = {name: value for name, value in settings.items() if value is not None}
    return [f"--{name.replace('_', '-')}={_text(value)}" for name, value in given.items()]


def variables(flags: list[str]) -> dict[str, str]:
    result = subprocess.run([installed("gpushim"), "environ", *flags], capture_output=True)
    if result.returncode != 0:
        raise ValueError(os.fsdecode(result.stderr).strip())
    return dict(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if entry)


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)
