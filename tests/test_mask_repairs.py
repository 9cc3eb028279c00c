"""A mask or an override that leaves no GPU, and has one plain meaning, means that."""

import pytest

from harness import amd, nvidia, rocm
from harness.amd import RX6800, RX7900
from harness.devices import gpu_env, list_gpus, listed, masks, masks_in
from harness.process import run, variables
from harness.shim import said

TWIN = RX6800.twin(0x23)
GPUS = [RX6800, RX7900, TWIN]

# For each fix: the variables, and the GPUs that they mean.
FAULTS = {
    "mask-spelling": (masks(hip="[2, 0]"), [TWIN, RX6800]),
    "mask-stacked": (masks(rocr="2", cuda="2"), [TWIN]),
    "gfx-override-spelling": (masks(override=""), GPUS),
}


@pytest.fixture
def machine(tmp_path):
    return amd.kernel_machine(tmp_path / "machine", GPUS)


@pytest.mark.parametrize("version", rocm.RELEASES)
@pytest.mark.parametrize("fix", FAULTS)
def test_no_gpu_becomes_the_ones_that_were_meant(shim, machine, reports, fix, version):
    fault, meant = FAULTS[fix]
    assert run([list_gpus(version)], machine, fault).ok().lines == []

    on = shim.on(report_dir=reports, fixes="-hip-pool-corruption")  # which has a line on 7.2
    result = run([list_gpus(version)], on, machine, fault)
    assert listed(result, GPUS) == meant
    (line,) = said(result)
    assert line.startswith(f"gpushim: {fix}: ")
    assert f"GPUSHIM_FIXES=-{fix}" in line
    assert reports.fix(fix) == ("applied", 1)


@pytest.mark.parametrize("fix", FAULTS)
def test_turned_off_or_in_a_dry_run_nothing_changes(shim, machine, reports, fix):
    fault, _ = FAULTS[fix]
    for setting in ({"mode": "off"}, {"fixes": f"-{fix}"}):
        result = run([list_gpus()], shim.on(**setting), machine, fault).ok()
        assert (result.lines, said(result)) == ([], [])

    result = run([list_gpus()], shim.on(mode="dry-run", report_dir=reports), machine, fault).ok()
    assert result.lines == []
    assert "this is a dry run" in said(result)[0]
    assert reports.fix(fix) == ("would-apply", 1)


@pytest.mark.parametrize(
    ("typed", "repaired"),
    [
        ({"cuda": "0-1"}, {"cuda": "0,1"}),
        ({"hip": "1\r"}, {"hip": "1"}),
        ({"hip": "all"}, {"hip": "0,1,2"}),
        ({"rocr": '"2,1"'}, {"rocr": "2,1"}),
        ({"hip": RX7900.uuid.upper()}, {"hip": RX7900.uuid}),
        ({"hip": "['1']", "cuda": "['1']"}, {"hip": "1", "cuda": "1"}),
        (
            {"rocr": "2,1", "hip": "2,1", "cuda": "2,1"},
            {"rocr": "2,1", "hip": "0,1", "cuda": "0,1"},
        ),
        ({"override": "gfx1030"}, {"override": "10.3.0"}),
        ({"override": "'11.0.0'\r"}, {"override": "11.0.0"}),
        ({"rocr": "[1]", "cuda": "[1]", "override": " "}, {"rocr": "1", "cuda": "0"}),
    ],
    ids=repr,
)
def test_children_get_the_repair_and_need_none(shim, machine, typed, repaired):
    assert run([list_gpus()], machine, masks(**typed)).ok().lines == []
    assert run([list_gpus()], machine, masks(**repaired)).ok().lines != []

    alone = run(gpu_env(), shim.on(), machine, masks(**typed))
    # Bash has a setenv of its own.
    nested = run(["bash", "-c", 'sh -c "$0"; exit', *gpu_env()], shim.on(), machine, masks(**typed))
    assert masks_in(alone) == masks_in(nested) == repaired
    assert said(nested) == said(alone) != []


def test_a_nodes_own_override_is_repaired_too(shim, machine):
    fault = variables(HSA_OVERRIDE_GFX_VERSION_2="gfx1101")
    assert run([list_gpus()], machine, fault).ok().lines == []
    assert "gfx1101" in run([list_gpus()], shim.on(), machine, fault).ok().lines[1]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"hip": "0, 1"}, "names 2 GPUs but leaves 1 GPU"),
        ({"hip": "0:1"}, "is not a list of numbers or UUIDs, and leaves no GPU"),
        ({"hip": "[7]"}, "names no GPU that is here"),
        ({"hip": "[1, 1]"}, "names 1 GPU but leaves no GPU"),
        ({"rocr": "0,2", "hip": "0,2"}, "together they leave 1 GPU of 2"),
        ({"override": "11"}, "is not a version such as 10.3.0"),
    ],
    ids=repr,
)
def test_a_partial_loss_or_a_doubt_is_named_and_left(shim, machine, typed, cause):
    result = run(gpu_env(), shim.on(), machine, masks(**typed))
    assert masks_in(result) == typed
    (line,) = said(result)
    assert cause in line


@pytest.mark.parametrize(
    "typed",
    [
        *({"cuda": none} for none in ("", "-1", "[]", "none", "NoDevFiles")),
        {"rocr": "0, 1"},
        {"rocr": "1,0", "hip": "1,0"},
        {"rocr": "2", "hip": "1"},
        {"hip": "0", "cuda": "[0, 1]"},
        {"override": " 10.3.0"},
    ],
    ids=repr,
)
def test_what_works_or_says_none_is_left_in_silence(shim, machine, typed):
    result = run(gpu_env(), shim.on(), machine, masks(**typed))
    assert (masks_in(result), result.stderr) == (typed, "")


def test_a_machine_with_no_gpu_hears_nothing(shim, tmp_path):
    typed = {"rocr": "1", "hip": "1", "cuda": "[0]", "override": ""}
    result = run(gpu_env(), shim.on(sysroot=tmp_path), masks(**typed))
    assert (masks_in(result), result.stderr) == (typed, "")


@pytest.mark.parametrize(
    ("typed", "left", "lines"),
    [
        ({"cuda": "[1, 0]"}, {"cuda": "1,0"}, 1),
        ({"cuda": "0-1"}, {"cuda": "0-1"}, 1),  # CUDA reads it as 0
        ({"cuda": "0, 1"}, {"cuda": "0, 1"}, 0),
        ({"rocr": "1", "cuda": "1"}, {"rocr": "1", "cuda": "1"}, 0),  # as Slurm exports them
    ],
    ids=repr,
)
def test_on_nvidia_cudas_own_reading_decides(shim, tmp_path, typed, left, lines):
    machine = nvidia.machine(tmp_path, [nvidia.T4, nvidia.A100])
    result = run(gpu_env(), shim.on(), machine, masks(**typed))
    assert (masks_in(result), len(said(result))) == (left, lines)


def test_stacked_masks_are_left_beside_an_nvidia_gpu(shim, machine, tmp_path):
    typed = {"rocr": "1", "cuda": "1"}
    both = machine + nvidia.machine(tmp_path / "machine", [nvidia.T4, nvidia.A100])
    assert masks_in(run(gpu_env(), shim.on(), both, masks(**typed))) == typed


def test_the_machine_is_read_only_where_a_fault_is_possible(shim, machine, tmp_path):
    broken = tmp_path / "machine/sys/devices/virtual/kfd/kfd/topology/nodes/1/properties"
    broken.write_text("")
    sound = masks(rocr="2,1", hip="1", cuda="1", override="10.3.0")
    assert run(gpu_env(), shim.on(), machine, sound).ok().stderr == ""

    result = run(gpu_env(), shim.on(), machine, masks(hip="[1]"))
    assert masks_in(result) == {"hip": "[1]"}
    assert said(result) == [f"gpushim: mask-spelling is off: {broken}: truncated"]
