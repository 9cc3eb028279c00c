"""scripts/gpu-check passes gpushim, and nothing less. The GPU is simulated."""

import json
import os
import sys

import pytest

from harness import amd, compiler, cuda, nvidia, rocm, torch
from harness import shim as builds
from harness.cache import ROOT, TESTS
from harness.process import preload, run, variables

PROGRAMS = TESTS / "programs/gpu_check"
SIZE = 7
FAILED, UNDECIDED = 1, 3
QUESTIONS = ["look-ups", "stateless", "pool", "memory-limit", "capture", "fork", "masks"]
TORCH_WORKLOADS = ["training", "graphs", "streams", "data-loader"]


@pytest.fixture
def library():
    return builds.build("shipped").library


@pytest.fixture
def idle():
    return compiler.library("libidle.so", [PROGRAMS / "idle.c"])


@pytest.fixture
def machine(tmp_path):
    cards = nvidia.machine(tmp_path, [nvidia.T4.twin(bus) for bus in (1, 2)])
    return cuda.stand_ins(12) + cuda.machine([cuda.Gpu()] * 2, queue_depth=100) + cards


@pytest.fixture
def check(tmp_path):
    """Gives the status, each check's verdict and text, and the whole file."""

    def check(library, words, *setups):
        file = tmp_path / "result.json"
        # The simulator's times mean nothing.
        flags = [f"--library={library}", f"--output={file}", f"--size={SIZE}", "--slowdown=inf"]
        command = [sys.executable, ROOT / "scripts/gpu-check", *flags, "--repeats=1", *words]
        result = run(command, *setups, timeout=480)
        assert result.stderr == ""
        record = json.loads(file.read_text())
        rows = {row["check"]: f"{row['verdict']} {row['text']}" for row in record["checks"]}
        printed = {" ".join(line.split()[:2]) for line in result.lines}
        assert printed > {f"{row['verdict']} {row['check']}" for row in record["checks"]}
        return result.status, rows, record

    return check


def having(verdict, rows):
    return [name for name, text in rows.items() if text.startswith(verdict)]


def sabotage(harm):
    flags = [f"-DSIZE={SIZE}", "-fno-builtin"]
    saboteur = compiler.library("libsaboteur.so", [PROGRAMS / "saboteur.c"], *flags)
    return preload(saboteur) + variables(SABOTAGE=harm)


@pytest.mark.full
def test_gpushim_passes(check, library, machine):
    racing = torch.preempting() + preload(compiler.library("librace.so", [PROGRAMS / "race.c"]))
    status, rows, _ = check(library, ["--repeats=3"], racing, torch.on_simulator("2.9.1"), machine)
    with_pools = [f"{name}/async" for name in TORCH_WORKLOADS]
    fixes = ["wheel-libraries", "torch-lazy-call", "torch-blas-maps"]
    passing = [*QUESTIONS, *fixes, "dlopen", "cublas", *TORCH_WORKLOADS, *with_pools]
    assert (status, having("pass", rows)) == (0, passing), rows
    assert rows["launch-queue"].count("blocks after 99") == 3
    assert rows["compile"] == "skip Triton is not installed"


@pytest.mark.full
def test_a_library_that_does_nothing_cures_nothing(check, idle, machine):
    status, rows, _ = check(idle, ["torch-lazy-call"], torch.on_simulator("2.9.1"), machine)
    assert (status, rows) == (FAILED, {"torch-lazy-call": "FAIL with gpushim: deadlock"})


@pytest.mark.full
def test_a_library_that_does_nothing_fails_the_questions(check, idle, machine):
    status, rows, _ = check(idle, QUESTIONS, machine)
    assert (status, having("FAIL", rows)) == (
        FAILED,
        [name for name in QUESTIONS if name != "capture"],
    )


def test_a_library_that_does_nothing_fails_each_workload(check, idle, machine):
    status, rows, record = check(idle, ["dlopen", "cublas"], machine)
    assert (status, record["result"]) == (FAILED, "failed")
    assert having("FAIL gpushim saw no call", rows) == ["dlopen", "cublas"]


def test_a_file_that_does_not_load_fails(check, machine):
    status, rows, _ = check(__file__, ["dlopen"], machine)
    assert (status, rows["dlopen"]) == (FAILED, "FAIL defaults: gpushim is not in the process")


HARMS = {
    "corrupt": "FAIL defaults, watched, stateless, pool: the results differ",
    "talk": "FAIL defaults: gpushim: hello",
    "crash": "FAIL defaults: was killed by signal 6 (Aborted)",
    "crash at exit": "FAIL defaults: was killed by signal 6 (Aborted), as the process ended",
    "unrepeatable": "UNDECIDED its results vary without gpushim too",
}


@pytest.mark.parametrize("harm", HARMS)
def test_harm_is_named(check, library, machine, harm):
    status, rows, _ = check(library, ["dlopen"], sabotage(harm), machine)
    assert (status != 0, rows["dlopen"]) == (True, HARMS[harm])


def test_a_failure_does_not_take_the_next_workload_with_it(check, library, machine):
    """Only the first of them makes stream-ordered allocations."""
    failing = cuda.failing("cuMemAllocAsync", nth=1)
    status, rows, _ = check(library, ["dlopen", "cublas"], machine, failing)
    assert (status, having("pass", rows)) == (UNDECIDED, ["cublas"])
    assert rows["dlopen"].endswith(
        "without gpushim too: RuntimeError: cudaMallocAsync returned 999"
    )


@pytest.mark.full
def test_slow_defaults_fail(check, library, machine):
    status, rows, _ = check(library, ["dlopen", "--slowdown=1.25"], sabotage("slow"), machine)
    assert (status, having("FAIL the defaults are too slow", rows)) == (FAILED, ["dlopen"])


def test_it_ends_in_time_whatever_hangs(check, library, machine):
    status, rows, _ = check(library, ["dlopen", "--time-limit=2"], sabotage("hang"), machine)
    assert status == UNDECIDED
    assert "UNDECIDED out of time" in rows.values()


def test_nothing_checked_is_no_pass(check, library, machine):
    status, rows, _ = check(library, ["ctranslate2"], machine)
    assert (status, having("skip", rows)) == (UNDECIDED, list(rows))

    status, rows, _ = check(library, [], cuda.stand_ins(12), cuda.machine([]))
    assert (status, list(rows)) == (UNDECIDED, ["machine"])
    assert "no GPU" in rows["machine"]

    status, rows, _ = check(library, [], preload(library), machine)
    assert (status, having("UNDECIDED gpushim is in every process", rows)) == (
        UNDECIDED,
        ["machine"],
    )


def test_nvidias_tools_start_the_workload(check, library, machine, tmp_path):
    for tool, script in {"ncu": "exit 1", "compute-sanitizer": 'shift 2; exec "$@"'}.items():
        (tmp_path / tool).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / tool).chmod(0o755)
    path = variables(PATH=f"{tmp_path}:{os.environ['PATH']}")
    status, rows, _ = check(library, ["cublas"], machine, path)
    assert (status, having("pass", rows)) == (0, ["cublas", "cublas/compute-sanitizer"])
    assert rows["cublas/ncu"] == "skip without gpushim too: exited with status 1"


def test_a_tool_that_fails_at_its_own_exit_is_not_blamed_on_gpushim(
    check, library, machine, tmp_path
):
    (tmp_path / "ncu").write_text('#!/bin/sh\nshift 2; "$@"; exit 9\n')
    (tmp_path / "ncu").chmod(0o755)
    path = variables(PATH=f"{tmp_path}:{os.environ['PATH']}")
    status, rows, _ = check(library, ["dlopen", "cublas"], machine, path)
    assert (status, having("skip without gpushim too", rows)) == (0, ["dlopen/ncu", "cublas/ncu"])


def test_without_pytorch_its_checks_are_skipped(check, library, machine):
    _, rows, _ = check(library, ["torch-lazy-call", "training"], machine)
    assert set(rows.values()) == {"skip PyTorch is not installed"}


def test_a_childs_control_characters_do_not_reach_the_terminal(library, machine, tmp_path):
    (tmp_path / "torch.py").write_text('raise RuntimeError("\\x1b[2J")')
    command = [
        sys.executable,
        ROOT / "scripts/gpu-check",
        f"--library={library}",
        "torch-lazy-call",
    ]
    output = run(
        [*command, f"--output={tmp_path}/out"], machine, variables(PYTHONPATH=tmp_path)
    ).stdout
    assert "\\x1b[2J" in output
    assert "\x1b" not in output


def test_the_file_has_the_evidence_and_no_stray_variable(check, library, machine):
    mine = variables(HF_TOKEN="hunter2", GPUSHIM_MODE="off", CUDA_VISIBLE_DEVICES=1)
    status, _, record = check(library, ["dlopen"], machine, mine)
    assert (status, record["result"], record["machine"]["gpus"]) == (0, "passed", 1)
    assert record["variables"]["CUDA_VISIBLE_DEVICES"] == "1"
    assert "hunter2" not in json.dumps(record)
    (watched,) = (each for each in record["runs"] if each["mode"] == "watched")
    assert watched["answers"]["plain_workloads.dlopen"]["calls"]["cudaMallocAsync"] == 40


def test_it_runs_on_the_real_hip(check, library, tmp_path):
    hip = amd.machine(tmp_path, [amd.MI210]) + variables(LD_LIBRARY_PATH=rocm.libraries("6.3.3"))
    status, rows, _ = check(library, ["dlopen", "stateless", "pool", "memory-limit", "fork"], hip)
    assert (status, having("pass", rows)) == (0, ["stateless", "pool", "memory-limit", "dlopen"]), (
        rows
    )
    assert rows["fork"] == "skip it is for CUDA"
