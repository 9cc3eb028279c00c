"""Written against the Python module of 0.1.0, and uses all of it. It may not change."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from gpushim import environ, library_path, status

if sys.argv[1:] == ["child"]:
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    report = status()
    assert report["loaded"] is True and report["schema"] == 1
    print(report["runtimes"][0]["api"], report["calls"])
    sys.exit()

assert isinstance(library_path(), str) and Path(library_path()).is_file()
assert status()["loaded"] is False and "gpushim run" in status()["remedy"]
assert environ() == {"LD_PRELOAD": library_path()}
assert environ(devices=[1, 0], fixes=("-exit-frees",), hang_after=90, mode=True, log=None) == {
    "GPUSHIM_DEVICES": "1,0",
    "GPUSHIM_FIXES": "-exit-frees",
    "GPUSHIM_HANG_AFTER": "90",
    "GPUSHIM_MODE": "True",
    "LD_PRELOAD": library_path(),
}
assert environ(devices=[])["GPUSHIM_DEVICES"] == ""
for bad in ({"mode": "of"}, {"mood": "on"}):
    try:
        environ(**bad)
    except ValueError:
        continue
    sys.exit(f"{bad} was accepted")

settings = environ(report_dir=Path(sys.argv[1]), allocator="stateless", hang_after="5m")
subprocess.run([sys.executable, __file__, "child"], env=os.environ | settings, check=True)
