"""Code that makes each framework load its GPU libraries, and prints "loaded" if it could."""

TORCH = "import torch; assert torch.backends.cudnn.version() > 9000; print('loaded')"

# The smallest model that there is: one Identity node. The provider is loaded for its session, which
# then fails on the simulated driver, and falls back to the CPU.
ONNXRUNTIME = r"""
import onnxruntime
value = lambda name: b"\n\x01" + name + b"\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
node = b"\n\x01x\x12\x01y\"\x08Identity"
graph = b"\n\x10" + node + b"\x12\x01gZ\x0f" + value(b"x") + b"b\x0f" + value(b"y")
model = b"\x08\x08:" + bytes([len(graph)]) + graph + b"B\x02\x10\r"
onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
"""
ONNXRUNTIME += "print('loaded' if 'providers_cuda' in open('/proc/self/maps').read() else 'cpu')"

# With no GPU, CTranslate2 gets to cuBLAS and cuDNN only through the forwarders that it exports.
CTRANSLATE2 = """
import ctypes, ctranslate2
module = ctypes.CDLL(ctranslate2._ext.__file__)
if hasattr(module, "cudnnCreateTensorDescriptor"):
    assert module.cudnnCreateTensorDescriptor(ctypes.byref(ctypes.c_void_p())) == 0
module.cublasCreate_v2(ctypes.byref(ctypes.c_void_p()))
print("loaded")
"""

# TensorFlow uses no GPU unless this function returns OK, which is the word 1 or 0 by release.
TENSORFLOW = """
import ctypes, sysconfig
module = ctypes.CDLL(sysconfig.get_path("platlib") + "/tensorflow/libtensorflow_framework.so.2")
status = ctypes.c_size_t()
module._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.byref(status))
print("loaded" if status.value <= 1 else "cpu")
"""

JAX = """
import jax
jax.devices()
print("loaded" if "libcusparse" in open("/proc/self/maps").read() else "cpu")
"""

TORCHVISION = """
import sysconfig, torch
torch.ops.load_library(sysconfig.get_path("platlib") + "/torchvision/_C.so")
print("loaded")
"""

BITSANDBYTES = """
import bitsandbytes.cextension
print("loaded" if getattr(bitsandbytes.cextension.lib, "compiled_with_cuda", False) else "cpu")
"""


def opening(module: str) -> str:
    """Opens the files of the site that match `module`, as an import would."""
    return f"""
import ctypes, pathlib, sysconfig
(file,) = pathlib.Path(sysconfig.get_path("platlib")).glob("{module}")
ctypes.CDLL(file)
print("loaded")
"""
