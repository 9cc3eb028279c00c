"""An AMD GPU, and the files through which the Linux driver shows a machine that has some."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

GIB = 1 << 30
HOST_MEMORY = 64 * GIB
FIRST_RENDER_MINOR = 128

_CAPABILITIES = 0x2807A280
_CAPABILITY_SRAMECC = 1 << 26
_HEAP_SYSTEM, _HEAP_GPU = 0, 1
_CACHE_GPU_DATA = 9
_LINK_PCIE = 2
_REVISION = 0xC1


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str
    device_id: int  # up to gfx10, the real ROCr believes a PCI id that it knows over `arch`
    compute_units: int
    memory: int
    bus: int
    unique_id: int  # 0 on a GPU that has no UUID
    sramecc: bool = False
    integrated: bool = False

    @property
    def pci_address(self) -> str:
        return f"0000:{self.bus:02x}:00.0"

    @property
    def uuid(self) -> str:
        return f"GPU-{self.unique_id:016x}" if self.unique_id else "GPU-XX"

    def twin(self, bus: int) -> "Gpu":
        """Another card of the same model, in another slot."""
        return replace(self, bus=bus, unique_id=self.unique_id and self.unique_id ^ (bus << 56))


def write_sysroot(folder: Path, gpus: Sequence[Gpu]) -> None:
    """The CPU is node 0. `gpus[i]` is node i + 1, with render node FIRST_RENDER_MINOR + i."""
    if len({gpu.bus for gpu in gpus}) < len(gpus):
        raise ValueError("two GPUs are in one slot: use Gpu.twin")

    topology = folder / "sys/devices/virtual/kfd/kfd/topology"
    _write(topology / "generation_id", f"{len(gpus) + 1}\n")
    _write_properties(topology / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    _write_cpu(topology / "nodes/0", len(gpus))
    _write(folder / "dev/kfd", "")
    for index, gpu in enumerate(gpus):
        minor = FIRST_RENDER_MINOR + index
        _write_gpu(topology / f"nodes/{index + 1}", gpu, minor)
        # In place of a device, the answers that the simulators give on its behalf.
        answers = f"integrated {gpu.integrated:d}\nproduct {gpu.name}\n"
        _write(folder / f"dev/dri/renderD{minor}", answers)
        _write_pci_device(folder / "sys/bus/pci/devices" / gpu.pci_address, gpu, index)

    names = "".join(f"{gpu.device_id:04X},\t{_REVISION:02X},\t{gpu.name}\n" for gpu in gpus)
    _write(folder / "usr/share/libdrm/amdgpu.ids", f"1.0.0\n{names}")

    (folder / "sys/class/kfd").mkdir(parents=True)
    (folder / "sys/class/kfd/kfd").symlink_to("../../devices/virtual/kfd/kfd")


def _write_pci_device(device: Path, gpu: Gpu, index: int) -> None:
    _write(device / "revision", f"{_REVISION:#04x}\n")
    # The topology does not say which GPU is integrated. But only an APU has the second voltage
    # sensor, the northbridge's.
    for sensor in range(2 if gpu.integrated else 1):
        _write(device / f"hwmon/hwmon{index}/in{sensor}_input", "850\n")


# Every node has these, in this order. Those that do not apply to it are 0.
_NODE_PROPERTIES = (
    *("cpu_cores_count", "simd_count", "mem_banks_count", "caches_count", "io_links_count"),
    *("p2p_links_count", "cpu_core_id_base", "simd_id_base", "max_waves_per_simd"),
    *("lds_size_in_kb", "gds_size_in_kb", "num_gws", "wave_front_size", "array_count"),
    *("simd_arrays_per_engine", "cu_per_simd_array", "simd_per_cu", "max_slots_scratch_cu"),
    *("gfx_target_version", "vendor_id", "device_id", "location_id", "domain"),
    *("drm_render_minor", "hive_id", "num_sdma_engines", "num_sdma_xgmi_engines"),
    *("num_sdma_queues_per_engine", "num_cp_queues"),
)


def _write_cpu(node: Path, gpu_count: int) -> None:
    _write_node(node, "", 0, cpu_cores_count=1, io_links_count=gpu_count)
    _write_memory(node, _HEAP_SYSTEM, HOST_MEMORY)
    for index in range(gpu_count):
        _write_link(node, index, to=index + 1)


def _write_gpu(node: Path, gpu: Gpu, render_minor: int) -> None:
    major, minor, stepping = int(gpu.arch[3:-2]), int(gpu.arch[-2], 16), int(gpu.arch[-1], 16)
    is_rdna = major >= 10
    simds_per_unit = 2 if is_rdna else 4
    first_simd = 0x80000000 + 0x1000 * int(node.name)
    _write_node(
        node,
        "ip discovery",
        1000 + gpu.bus,
        simd_count=gpu.compute_units * simds_per_unit,
        caches_count=1,
        io_links_count=1,
        simd_id_base=first_simd,
        max_waves_per_simd=16 if is_rdna else 10,
        lds_size_in_kb=64,
        wave_front_size=32 if is_rdna else 64,
        array_count=2,
        simd_arrays_per_engine=1,
        cu_per_simd_array=gpu.compute_units // 2,
        simd_per_cu=simds_per_unit,
        max_slots_scratch_cu=32,
        gfx_target_version=major * 10000 + minor * 100 + stepping,
        vendor_id=0x1002,
        device_id=gpu.device_id,
        location_id=gpu.bus << 8,
        drm_render_minor=render_minor,
        num_sdma_engines=2,
        num_sdma_queues_per_engine=8,
        num_cp_queues=8,
        max_engine_clk_fcompute=1700,
        local_mem_size=0,
        fw_version=500,
        capability=_CAPABILITIES | (_CAPABILITY_SRAMECC if gpu.sramecc else 0),
        debug_prop=0,
        sdma_fw_version=80,
        unique_id=gpu.unique_id,
        num_xcc=1,
    )
    _write_memory(node, _HEAP_GPU, gpu.memory)
    # Debian's builds of ROCr assert that there is a cache.
    cache = node / "caches/0/properties"
    _write_properties(cache, processor_id_low=first_simd, level=2, size=4096, type=_CACHE_GPU_DATA)
    _write_link(node, 0, to=0)


def _write_node(node: Path, name: str, gpu_id: int, **properties: int) -> None:
    _write(node / "name", f"{name}\n")
    _write(node / "gpu_id", f"{gpu_id}\n")
    common = dict.fromkeys(_NODE_PROPERTIES, 0) | {"mem_banks_count": 1}
    _write_properties(node / "properties", **(common | properties), max_engine_clk_ccompute=3000)
    for listing in ("caches", "io_links", "p2p_links"):
        (node / listing).mkdir()


def _write_memory(node: Path, heap: int, size: int) -> None:
    bank = node / "mem_banks/0/properties"
    _write_properties(
        bank, heap_type=heap, size_in_bytes=size, flags=0, width=256, mem_clk_max=1000
    )


def _write_link(node: Path, index: int, to: int) -> None:
    _write_properties(
        node / f"io_links/{index}/properties",
        type=_LINK_PCIE,
        version_major=0,
        version_minor=0,
        node_from=int(node.name),
        node_to=to,
        weight=20,
        min_latency=0,
        max_latency=0,
        min_bandwidth=312,
        max_bandwidth=32000,
        recommended_transfer_size=0,
        flags=1,
    )


def _write_properties(path: Path, **properties: int) -> None:
    _write(path, "".join(f"{name} {value}\n" for name, value in properties.items()))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
