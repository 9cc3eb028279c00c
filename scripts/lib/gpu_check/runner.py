"""Runs probes in child processes, with or without gpushim, and keeps all that they answer."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from .probes import ANSWER, WARMED_UP, Options, describe_status

# Long enough for a first torch.compile.
SECONDS_A_RUN = 150
KEPT_LINES = 40


class Mode(str, Enum):
    ALONE = "alone"
    DEFAULTS = "defaults"
    # Calls are counted only for a report. That takes them down another path, so it is its own run.
    WATCHED = "watched"
    STATELESS = "stateless"
    POOL = "pool"


class OutOfTime(Exception):
    pass


@dataclass
class Answer:
    value: Any = None
    error: str | None = None
    skip: str | None = None
    has_gpushim: bool = False
    calls: dict[str, int] = field(default_factory=dict)
    failed_fixes: list[str] = field(default_factory=list)
    # What gpushim printed once a workload had warmed up. Before that, a fix may announce itself.
    said: list[str] = field(default_factory=list)


@dataclass
class Runner:
    library: Path
    options: Options
    scratch: Path
    deadline: float
    runs: list[dict[str, Any]] = field(default_factory=list)

    def ask(self, probe: str, mode: Mode, **variables: str) -> Answer:
        return self.ask_all([probe], mode, variables)[probe]

    def ask_all(
        self,
        probes: Sequence[str],
        mode: Mode,
        variables: Mapping[str, str],
        launcher: Sequence[str] = (),
    ) -> dict[str, Answer]:
        """A failure can spoil the GPU's context, so the probes after one get a new process."""
        answers: dict[str, Answer] = {}
        while left := [probe for probe in probes if probe not in answers]:
            command = [*launcher, sys.executable, "-m", f"{__package__}.probes"]
            command += [json.dumps(asdict(self.options)), *left]
            started = time.monotonic()
            lines, failure = self._run(command, self._environment(mode, variables))
            new = dict(zip(left, _parse(lines, failure, len(left))))
            if mode is not Mode.ALONE:
                for answer in new.values():
                    if not answer.has_gpushim and not answer.error:
                        answer.error = "gpushim is not in the process"
            self.runs.append(
                {
                    "mode": mode,
                    "variables": variables,
                    "launcher": launcher,
                    "seconds": round(time.monotonic() - started, 1),
                    "answers": {probe: asdict(answer) for probe, answer in new.items()},
                    "output": [line for line in lines if _is_output(line)][-KEPT_LINES:],
                }
            )
            if failure and time.monotonic() >= self.deadline:
                raise OutOfTime
            answers.update(new)
        return answers

    def _environment(self, mode: Mode, variables: Mapping[str, str]) -> dict[str, str]:
        environ = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GPUSHIM_") or name == "GPUSHIM_SYSROOT"
        }

        def prepend(name: str, path: Path) -> None:
            environ[name] = ":".join(filter(None, [str(path), environ.get(name)]))

        prepend("PYTHONPATH", Path(__file__).parents[1])
        # cuBLAS is only repeatable with a fixed workspace.
        environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        # One compilation serves every run.
        environ["TORCHINDUCTOR_CACHE_DIR"] = str(self.scratch / "inductor")
        if mode is not Mode.ALONE:
            prepend("LD_PRELOAD", self.library)
        if mode is Mode.WATCHED:
            environ["GPUSHIM_REPORT_DIR"] = str(self.scratch / "reports")
        if mode in (Mode.STATELESS, Mode.POOL):
            environ["GPUSHIM_ALLOCATOR"] = mode.value
        return {**environ, **variables}

    def _run(self, command: list[str], environ: dict[str, str]) -> tuple[list[str], str | None]:
        """The child's output, and how it failed if it did."""
        limit = min(SECONDS_A_RUN, self.deadline - time.monotonic())
        if limit <= 0:
            raise OutOfTime
        # A file, as a pipe stays open for as long as any stuck grandchild lives.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            child = subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                failure = describe_status(child.wait(limit))
            except subprocess.TimeoutExpired:
                failure = f"hung for {limit:.0f} s"
            finally:
                if child.returncode is None:
                    os.killpg(child.pid, signal.SIGKILL)
                    # One that is stuck in the driver may never die.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        child.wait(5)
            output.seek(0)
            return output.read().splitlines(), failure


def _is_output(line: str) -> bool:
    return bool(line) and not line.startswith((WARMED_UP, ANSWER))


def _parse(lines: list[str], failure: str | None, asked: int) -> list[Answer]:
    """At least one answer. A failure is that of the probe that was running, or else of them all."""
    answers: list[Answer] = []
    said: list[str] = []
    for line in lines:
        if line == WARMED_UP:
            said = []
        elif line.startswith(ANSWER):
            answers.append(Answer(**json.loads(line.removeprefix(ANSWER)), said=said))
            said = []
        elif line.startswith("gpushim:"):
            said.append(line)
    if answers and answers[-1].error:
        return answers
    if len(answers) < asked:
        answers.append(Answer(error=failure or "ended without an answer"))
    elif failure:
        for answer in answers:
            answer.error = f"{failure}, as the process ended"
    return answers
