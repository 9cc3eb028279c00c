"""What a kernel shows of its cards and drivers, added to a sysroot."""

import shutil
from pathlib import Path

from harness import fixtures

KERNEL = "6.8.0-45-generic"
NVIDIA, AMD = 0x10DE, 0x1002
DISPLAY, AUDIO, ACCELERATOR = 0x030000, 0x040300, 0x120000
RELEASES = {"575.57.08": 12090, "595.45.04": 13020}


class Host:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.write("proc/sys/kernel/osrelease", f"{KERNEL}\n")

    def write(self, name: str, text: str = "") -> "Host":
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self

    def card(self, address: str, vendor: int, driver: str | None, kind: int = DISPLAY) -> "Host":
        folder = f"sys/bus/pci/devices/{address}"
        self.write(f"{folder}/vendor", f"{vendor:#06x}\n").write(
            f"{folder}/class", f"{kind:#08x}\n"
        )
        if driver:
            (self.root / folder / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
        return self

    def modules(self, *names: str) -> "Host":
        lines = [f"updates/vendor-1.0/{name}.ko.zst: kernel/drivers/nvidia.ko\n" for name in names]
        return self.write(f"lib/modules/{KERNEL}/modules.dep", "".join(lines))

    def secure_boot(self, is_on: bool) -> "Host":
        variable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
        return self.write(variable, "\6\0\0\0" + chr(is_on))

    def nvidia_module(self, release: str) -> "Host":
        module = f"NVIDIA UNIX Open Kernel Module for x86_64  {release}  Release Build"
        text = f"NVRM version: {module}\nGCC version:  gcc version 12.2.0\n"
        return self.write("proc/driver/nvidia/version", text).write("dev/nvidia-uvm")

    def container(self, shared_memory: int = 1 << 30) -> "Host":
        mount = f"shm /dev/shm tmpfs rw,nosuid,size={shared_memory >> 10}k,inode64 0 0\n"
        return self.write(".dockerenv").write("proc/mounts", mount)


def libcuda(folder: Path, release: str, file: Path | None = None) -> Path:
    """A folder with NVIDIA's real library, or `file`, named as the driver's packages name it."""
    folder.mkdir(parents=True, exist_ok=True)
    whole = folder / f"libcuda.so.{release}"
    original = file or fixtures.CUDA_DRIVERS[RELEASES[release]].path / "libcuda.so.1"
    # The release is read from the name with all links resolved, so this one cannot be a link.
    shutil.copy(original, whole)
    (folder / "libcuda.so.1").symlink_to(whole.name)
    return folder


def stubs(folder: Path) -> Path:
    """A folder with NVIDIA's real stub, under both the names that people give it."""
    folder.mkdir(parents=True)
    shutil.copy(next(fixtures.CUDA_STUB.path.rglob("libcuda.so")), folder)
    (folder / "libcuda.so.1").symlink_to("libcuda.so")
    return folder
