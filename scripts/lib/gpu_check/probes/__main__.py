"""Takes `Options` as JSON, and probes as `module.function`. Answers each, until one fails."""

import importlib.util
import json
import sys
import traceback
from collections import Counter
from typing import Any

from . import ANSWER, Options, Skip, describe_error, fix_states, gpushim_report, tell


def calls() -> Counter[str]:
    return Counter((gpushim_report() or {}).get("calls", {}))


def answer(probe: str, options: Options) -> dict[str, Any]:
    module, function = probe.split(".")
    if module.startswith("torch_") and not importlib.util.find_spec("torch"):
        return {"skip": "PyTorch is not installed"}
    try:
        run = getattr(importlib.import_module(f".{module}", __package__), function)
        before = calls()
        value = run(options)
    except Skip as why:
        return {"skip": str(why)}
    except Exception as error:
        traceback.print_exc()
        return {"error": describe_error(error)}
    failed = [name for name, state in fix_states().items() if state == "failed"]
    return {"value": value, "calls": calls() - before, "failed_fixes": failed}


if __name__ == "__main__":
    for probe in sys.argv[2:]:
        result = answer(probe, Options(**json.loads(sys.argv[1])))
        tell(ANSWER + json.dumps({**result, "has_gpushim": gpushim_report() is not None}))
        if "error" in result:
            break
