"""`make gpu-check`: runs the GPU's tests and timings part by part, and writes one file."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from cotsweep.system import bundled, machine

PARTS = ("fp32", "bf16", "recorded", "waits", "run", "speed-fp32", "speed-bf16", "bench")
PART_SECONDS = 450.0


def _save(path: Path, part: str, record: dict[str, Any]) -> None:
    """Replaces one part's record, and keeps the others."""
    parts = json.loads(path.read_text()) if path.exists() else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_text(json.dumps(parts | {part: record}, indent=1) + "\n")
    path.with_suffix(".new").replace(path)


def run_here(part: str, on_cpu: bool, path: Path) -> None:
    """Runs a part's checks in this process, and saves after each."""
    from cotsweep.bench.gpu_checks import CHECKS
    from cotsweep.engine.progress import Placement
    from cotsweep.engine.worker import process

    device = process.prepare(Placement(gpus=not on_cpu))
    assert on_cpu or device.type == "cuda", "torch cannot use the GPU"
    checks: dict[str, Any] = {}
    record = {
        "status": "unfinished",
        "device": process.device_name(device),
        "libraries": json.loads(process.library_versions()),
        "code_version": bundled.code_version(),
        "checks": checks,
    }
    for name in (name for name in CHECKS if name.startswith(f"{part}/")):
        began = time.monotonic()
        try:
            checks[name] = CHECKS[name](device)
        except Exception:
            checks[name] = {"error": traceback.format_exc()}
        checks[name]["seconds"] = round(time.monotonic() - began, 1)
        print(f"  {name}: {checks[name].get('error') or json.dumps(checks[name])}", flush=True)
        _save(path, part, record)
    status = "skipped" if all("skipped" in found for found in checks.values()) else "passed"
    failed = any("error" in found for found in checks.values())
    _save(path, part, record | {"status": "failed" if failed else status})


def run_part(part: str, on_cpu: bool, path: Path) -> str:
    """Returns the part's status. It has a process of its own, which a CUDA error may spoil."""
    _save(path, part, {"status": "unfinished"})  # so that an earlier run's figures cannot stay
    call = f"run_here({part!r}, {on_cpu}, Path({str(path)!r}))"
    command = [sys.executable, "-c", f"from cotsweep.bench.gpu import Path, run_here; {call}"]
    paths = filter(None, [str(bundled.PACKAGE.parent), os.environ.get("PYTHONPATH")])
    with tempfile.TemporaryDirectory() as cache:  # empty, so that no earlier pass is trusted
        environment = {"PYTHONPATH": os.pathsep.join(paths)}
        environment |= {"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {"XDG_CACHE_HOME": cache}
        child = subprocess.Popen(command, env=os.environ | environment, start_new_session=True)
        try:
            child.wait(PART_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"  stopped after {PART_SECONDS:g} s")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # with its workers and compilers
            child.wait()
    return str(json.loads(path.read_text())[part]["status"])


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cpu", action="store_true", help="try the checks at toy sizes")
    options = parser.parse_args(arguments)
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part '{unknown[0]}'; choose from {', '.join(PARTS)}")
    if not (options.cpu or machine.gpu_memory()):
        parser.error(machine.gpu_problem() or "there is no GPU; CPU=1 tries the checks without")
    name = "gpu-check-on-cpu.json" if options.cpu else "gpu-check.json"
    path, statuses = Path(os.environ.get("OUT") or "results", name), {}
    for part in options.parts or PARTS:
        print(part, flush=True)
        statuses[part] = run_part(part, options.cpu, path)
    print(", ".join(f"{part} {status}" for part, status in statuses.items()))
    print(f"Figures: {path}")
    return 0 if set(statuses.values()) <= {"passed", "skipped"} else 1


if __name__ == "__main__":
    sys.exit(main())
