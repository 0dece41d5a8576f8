"""Runs at an http:// address: `run` ships and follows a job; `attach` and `cancel` return to it."""

import hashlib
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cotsweep.engine.runners.context import Limits
from cotsweep.engine.runners.remote import MARK, Jobs
from cotsweep.errors import InputError, suggestion
from cotsweep.store.files import is_uri, without_secrets
from cotsweep.sweep import locate
from cotsweep.sweep.parse import read_sweep
from cotsweep.system import bundled


def _check_results(results: str) -> None:
    if not is_uri(results) and not Path(results).is_absolute():
        raise InputError(
            f"'{results}' would vanish with the job's working folder; give --results a bucket "
            "(s3://... or gs://...) or the absolute path of a folder that all the machines mount"
        )
    if results.replace("://anonymous@", "://") != without_secrets(results):
        raise InputError(
            "Ray would store the secret in --results with the job; give the cluster's machines "
            "their own credentials instead"
        )


def _pack(sweeps: Sequence[str | Path], folder: Path) -> list[str]:
    """Copies cotsweep, the sweeps and all that they read. Returns the sweeps' names there."""
    skipped = shutil.ignore_patterns("__pycache__", "_bundled")
    shutil.copytree(bundled.PACKAGE, folder / "cotsweep", ignore=skipped)
    for name in ("sweeps", "analysis"):
        shutil.copytree(bundled.folder(name), folder / "cotsweep/_bundled" / name, ignore=skipped)
    paths = [Path(os.path.abspath(locate(sweep))) for sweep in sweeps]
    home = bundled.folder("sweeps").resolve()
    own = [path for path in paths if path.resolve().parent != home]
    needed = (file for sweep in map(read_sweep, own) for file in (*sweep.reads, *sweep.named))
    reads = {Path(os.path.abspath(file)) for file in needed}
    root = Path(os.path.commonpath([Path.cwd(), *(file.parent for file in reads)]))
    for file in reads:
        (folder / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.relative_to(root))
    return [path.relative_to(root).as_posix() if path in own else path.stem for path in paths]


def _fingerprint(folder: Path, command: str) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join([command.encode(), *map(Path.read_bytes, files)])).hexdigest()


def _follow(jobs: Jobs, job: str, greeting: str) -> int:
    """Prints a job's output until it ends or the user leaves. Returns the exit status."""
    try:
        print(f"{greeting} {job}. It goes on if you leave with Ctrl-C.", flush=True)
        details = jobs.follow(job, lambda line: print(line, flush=True))
    except KeyboardInterrupt:
        details = None
    if details is None:
        print(f"\nNo longer following {job}, which goes on. To return to it, or to stop it:")
        for command in ("attach", "cancel"):
            print(f"  cotsweep {command} {job} --address {jobs.address}")
        return 130
    if details.status == "STOPPED":
        print(f"{job} was cancelled. The same run goes on from its checkpoints.")
        return 130
    if details.status == "FAILED" and details.driver_exit_code not in (1, 2, 130):
        reason = (details.message or "").partition("\n")[0].partition(", last available")[0]
        print(f"{job} died ({reason}). The same run goes on from its checkpoints.")
        return 1
    return int(details.driver_exit_code or 0)


def submit(
    verb: str,
    sweeps: Sequence[str | Path],
    results: str,
    scale: str | None,
    overrides: Sequence[str],
    limits: Limits,
    address: str,
    track: Sequence[str] = (),
) -> int:
    """Starts `cotsweep VERB` as a Ray job, unless the same one is running, and follows it."""
    _check_results(results)
    options = [("results", results), ("scale", scale), *(("set", value) for value in overrides)]
    options += [("track", name) for name in track]
    options += [(name, value) for name, value in vars(limits).items() if name != "compile"]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options if value is not None]
    flags += [] if limits.compile else ["--no-compile"]
    jobs = Jobs(address)
    with tempfile.TemporaryDirectory() as scratch:
        names = _pack(sweeps, Path(scratch))
        words = ["exec", "python", "-m", "cotsweep", verb, "--address=auto", *flags, "--", *names]
        fingerprint = _fingerprint(Path(scratch), command := shlex.join(words))
        if same := [job for job in jobs.running() if job.metadata[MARK] == fingerprint]:
            job = same[0].submission_id
        else:
            job = jobs.submit(command, Path(scratch), fingerprint, bundled.version_variable())
    return _follow(jobs, job, "This run is under way as" if same else "Submitted")


def _chosen(jobs: Jobs, wanted: str | None, or_latest: bool) -> str:
    """The job that was named, or else the only one that is running."""
    known = [job.submission_id for job in jobs.ours()]
    if wanted and wanted not in known:
        hint = f": {suggestion(wanted, known)}" if known else ""
        raise InputError(f"the cluster has no job '{wanted}'{hint}")
    running = [job.submission_id for job in jobs.running()]
    candidates = [wanted] if wanted else running
    if or_latest and not candidates:
        candidates = known[-1:]
    if len(candidates) != 1:
        problem = f"name one of {', '.join(running)}" if running else "no cotsweep job is running"
        raise InputError(f"at {jobs.address}, {problem}")
    return str(candidates[0])


def attach(job: str | None, address: str) -> int:
    jobs = Jobs(address)
    return _follow(jobs, _chosen(jobs, job, or_latest=True), "Following")


def cancel(job: str | None, address: str) -> int:
    jobs = Jobs(address)
    jobs.cancel(job := _chosen(jobs, job, or_latest=False))
    print(f"Stopping {job}; its trials checkpoint first.", flush=True)
    details = jobs.follow(job, lambda _: None)
    print(f"{job} has ended." if details else f"Contact was lost before {job} ended.")
    return 0 if details else 1
