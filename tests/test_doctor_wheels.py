"""What the doctor finds in packages, and that it finds nothing in healthy ones."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from harness import amd, fixtures, frameworks, nvidia
from harness.debian import LIBRARIES
from harness.environments import records, rules
from harness.process import variables
from harness.shim import build
from harness.stub_libraries import needing, put, runpath


@pytest.fixture
def shim():
    return build("shipped")


def on_radeon(tmp_path, gpu=amd.RX6800):
    # The environment's NVML would still list its card.
    return amd.kernel_machine(tmp_path / "radeon", [gpu]) + variables(SIM_NVML_CARDS="")


@pytest.mark.parametrize("version", fixtures.TORCH)
def test_a_clean_torch_has_no_problem(env, shim, version):
    report = env.add(fixtures.TORCH[version]).doctor(shim)
    assert (report["problems"], report["notes"]) == ([], [])


CLEAN = {
    "CTranslate2": (fixtures.CTRANSLATE2, frameworks.CTRANSLATE2, True),
    "ONNX Runtime": (fixtures.ONNXRUNTIME, frameworks.ONNXRUNTIME, True),
    "CuPy": (fixtures.CUPY, frameworks.opening("cupy_backends/*/*/cublas*.so"), True),
    "TensorFlow": (fixtures.TENSORFLOW["2.18.0"], frameworks.TENSORFLOW, False),
    "JAX": (fixtures.JAX, frameworks.JAX, False),
    "torchvision": (fixtures.TORCHVISION["0.24.1"], frameworks.TORCHVISION, False),
}


@pytest.mark.parametrize("name", CLEAN)
def test_an_install_that_works_without_gpushim_has_no_problem(env, shim, name):
    wheel, script, wants_the_path = CLEAN[name]
    env.add_torch().add(wheel)
    if wheel is not fixtures.CTRANSLATE2:
        env.add_numpy()
    # As their own instructions say.
    path = env.searching(*(env.site.glob("nvidia/*/lib") if wants_the_path else ()))
    assert env.run(script, path).ok().lines[-1] == "loaded"
    assert env.doctor(shim, path)["problems"] == []


@pytest.mark.parametrize(
    ("wheel", "library", "package"),
    [
        (fixtures.TENSORFLOW["2.18.0"], "libcudnn.so.9", "nvidia-cudnn-cu12==9.3.0.75"),
        (fixtures.JAX, "libcufft.so.11", "nvidia-cufft-cu12>=11.0.2.54"),
        (fixtures.CUPY, "libcusolver.so.11", "nvidia-cusolver-cu12"),
    ],
    ids=["TensorFlow", "JAX", "CuPy"],
)
def test_absent_libraries_are_one_problem_with_their_packages(
    env, shim, tmp_path, wheel, library, package
):
    (problem,) = env.add_pip().add(wheel).doctor(shim)["problems"]
    assert library in problem["cause"] and package in problem["paste"]
    assert env.doctor(shim, variables(GPUSHIM_SYSROOT=env.wheelhouse))["problems"] == []


def test_a_toolkit_that_is_off_the_search_path_is_named(env, shim, tmp_path):
    put(tmp_path / "toolkit/lib64", "libcublas.so.12")
    toolkit = variables(CUDA_HOME=tmp_path / "toolkit")
    (problem,) = env.add(fixtures.CTRANSLATE2).doctor(shim, toolkit)["problems"]
    assert (problem["rule"], problem["fixed_by"]) == ("library-not-found", None)
    assert env.doctor(shim, toolkit, after=problem["paste"])["problems"] == []


def test_vllm_for_another_torch(env, shim):
    env.add_pip().add_torch().add(fixtures.VLLM)
    module = frameworks.opening("vllm/_flashmla*")
    symbol = env.run(f"import torch\n{module}").stderr.split()[-1]
    # The one module that is here has code for this card alone.
    hopper = nvidia.nvml([replace(nvidia.T4, capability=90)])
    (problem,) = env.doctor(shim, hopper)["problems"]
    assert problem["cause"].endswith(f"was built for another PyTorch: this one has no {symbol}")
    assert problem["paste"].endswith("pip install vllm 'torch==2.9.1'")


def test_torchaudio_which_loads_its_own_library_first(env, shim):
    env.add_pip().add_torch().add(fixtures.TORCHAUDIO)
    module = frameworks.opening("torchaudio/lib/libtorchaudio.so")
    assert "undefined symbol" in env.run(f"import torch\n{module}").stderr
    assert rules(env.doctor(shim)) == ["build-for-other-torch"]


def test_a_recent_tensorflow_which_lists_hundreds_of_folders_and_no_cuda(env, shim):
    """Its library has 740 MB, so a stub with as long a RUNPATH stands in."""
    folders = [f"$ORIGIN/../_solib_local/{'_U' * 30}{number}" for number in range(750)]
    folders += [
        f"$ORIGIN/../{one.relative_to(env.site)}"
        for one in env.add_nvidia().site.glob("nvidia/*/lib")
    ]
    env.add(fixtures.NEW_TENSORFLOW_RECORDS)
    put(env.site / "tensorflow", "libtensorflow_framework.so.2", runpath(":".join(folders)))
    assert env.doctor(shim)["problems"] == []
    env.remove("nvidia-cufft*")
    assert rules(env.doctor(shim)) == ["library-absent"]


def test_an_editable_torch_is_not_taken_for_a_cpu_build(env, shim):
    env.add_made_up("torch-2.9.1a0+git1234")
    assert env.doctor(shim)["problems"] == []


def test_a_cpu_build_is_a_problem_only_where_it_was_meant_for_the_gpu(env, shim, tmp_path):
    env.add_pip().add(fixtures.ONNXRUNTIME_CPU)
    (problem,) = env.doctor(shim)["problems"]
    assert problem["rule"] == "build-for-cpu"
    assert problem["paste"].endswith("'onnxruntime-gpu[cuda,cudnn]>=1.19,<1.27'")
    assert env.doctor(shim, on_radeon(tmp_path, amd.IGPU))["problems"] == []

    env.add_made_up("chromadb-1.0", "onnxruntime>=1.14.1")
    report = env.doctor(shim)
    assert report["problems"] == [] and "but for the CPU alone" in report["notes"][0]


def test_torch_for_the_cpu_is_replaced_with_its_companions(env, shim):
    env.add_pip().add_made_up(
        "torch-2.9.1+cpu", files=[Path(put(env.site / "torch/lib", "libtorch_cpu.so"))]
    )
    env.add_made_up("torchaudio-2.9.1+cpu", "torch==2.9.1")
    (problem,) = env.doctor(shim)["problems"]
    assert problem["paste"].endswith("pip install 'torch===2.9.1' 'torchaudio===2.9.1'")


def test_jax_without_its_plugin_keeps_torch_as_it_is(env, shim):
    env.add_pip().add(fixtures.JAX, "jax", "jaxlib")
    env.add_made_up("other-1.0", "nvidia-cudnn-cu12==9.10.2.21")
    (problem,) = env.doctor(shim)["problems"]
    assert problem["paste"].endswith("pip install 'jax[cuda12]==0.10.2' 'other==1.0'")


@pytest.mark.parametrize(
    "wheel",
    [fixtures.CUPY, fixtures.VLLM, fixtures.ONNXRUNTIME, fixtures.JAX],
    ids=lambda one: one.name,
)
def test_a_build_for_the_other_vendor(env, shim, tmp_path, wheel):
    report = env.add(wheel).doctor(shim, on_radeon(tmp_path))
    assert rules(report) == ["build-for-other-vendor"]
    assert report["problems"][0]["cause"].endswith("is not built for AMD's GPUs, but for NVIDIA's")


@pytest.mark.parametrize("has_hip", [False, True])
def test_llama_cpp_python_is_judged_by_its_back_ends(env, shim, tmp_path, has_hip):
    """It is published only as source, so Debian's build of its libraries stands in."""
    debians = fixtures.LLAMA_CPP.path / LIBRARIES
    (folder := env.site / "llama_cpp/lib").mkdir(parents=True)
    for pattern in (
        "libggml*.so.0",
        "libllama.so.0",
        "*/*/*-cpu-x64.so",
        *["*/*/*-hip.so"] * has_hip,
    ):
        for file in debians.glob(pattern):
            (folder / file.name).symlink_to(file)
    env.add_pip().add_made_up("llama_cpp_python-0.3.16", files=folder.iterdir())

    (problem,) = env.doctor(shim)["problems"]
    assert problem["rule"] == ("build-for-other-vendor" if has_hip else "build-for-cpu")
    assert problem["paste"].startswith("export CMAKE_ARGS=-DGGML_CUDA=on && ")
    found = rules(env.doctor(shim, on_radeon(tmp_path)))
    assert ("build-for-cpu" in found) != has_hip


def test_an_unlisted_package_is_judged_by_its_files(env, shim):
    builds = [
        put(env.site / "mine", f"cuda{major}.so", *needing(f"libcudart.so.{major}"))
        for major in (11, 12, 13)
    ]
    env.add_pip().add_made_up("mine-1.0", files=map(Path, builds[1:2]))
    (problem,) = env.doctor(shim)["problems"]
    assert problem["cause"].startswith("mine 1.0: cuda12.so needs libcudart.so.12")

    # With a build for each CUDA, it needs only one of them.
    shutil.rmtree(records(env.site, "mine")[0])
    env.add_made_up("mine-1.0", files=map(Path, builds))
    put(env.site / "toolkit", "libcudart.so.12")
    report = env.doctor(shim, env.searching(env.site / "toolkit"))
    assert report["problems"] == [] and "A part of mine 1.0 may not load" in report["notes"][0]


def test_a_package_that_brings_nvidias_wheels_is_trusted_to_load_them(env, shim):
    module = put(env.site / "mine", "module.so", *needing("libcufft.so.11"), runpath("$ORIGIN"))
    put(env.site / "nvidia/cufft/lib", "libcufft.so.11")
    env.add_made_up("mine-1.0", "nvidia-cufft-cu12", files=[Path(module)])
    assert env.doctor(shim)["problems"] == []


def test_missing_compilers_are_notes(env, shim, tmp_path):
    env.add_nvidia().add(fixtures.REST_OF_TORCH, "triton").add(fixtures.TENSORFLOW["2.18.0"])
    report = env.doctor(shim, variables(PATH=env.wheelhouse))
    triton, xla = report["notes"]
    assert report["problems"] == []
    assert "without a C compiler" in triton and "without ptxas and libdevice" in xla

    for file in ("bin/ptxas", "nvvm/libdevice/libdevice.10.bc"):
        (path := env.site / "nvidia/cuda_nvcc" / file).parent.mkdir(parents=True)
        path.touch()
    notes = env.doctor(shim, variables(PATH=env.wheelhouse, CC="cc"))["notes"]
    assert [note for note in notes if "Python.h" not in note] == []


@pytest.mark.parametrize(("release", "is_noted"), [("5.4.50400", True), ("5.5.50500", False)])
def test_miopen_of_rocm_5_4_needs_the_newest_gccs_headers(env, shim, tmp_path, release, is_noted):
    machine = on_radeon(tmp_path)
    for folder in ("lib/gcc/x86_64-linux-gnu/11", "lib/gcc/x86_64-linux-gnu/12", "include/c++/11"):
        (tmp_path / "radeon/usr" / folder).mkdir(parents=True)
    put(tmp_path / "rocm", f"libamdhip64.so.{release}")
    notes = env.doctor(shim, machine, env.searching(tmp_path / "rocm"))["notes"]
    assert any("libstdc++-12-dev" in note for note in notes) == is_noted
