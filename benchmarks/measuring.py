"""Measure a job or a command in a process of its own."""

import json
import math
import pickle
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.child import Work
from benchmarks.markdown import duration, megabytes

_HERE = Path(__file__).resolve().parent
_SET_UP = 60.0  # seconds for imports and for preparing a job


@dataclass(frozen=True)
class Measure:
    """What some work took. After a `failure`, the times are NaN."""

    memory: int
    seconds: float = math.nan
    first: float = math.nan  # the first call, which also pays for lazy imports
    answer: Any = None
    failure: str = ""
    timed_out: bool = False

    @property
    def cells(self) -> tuple[str, str]:
        """The time, or why there is none, and the peak memory."""
        return self.failure or duration(self.seconds), megabytes(self.memory)


def measure(
    job: Callable[..., Work] | str, *arguments: object, cap: float, repeat: bool = True
) -> Measure:
    """Time the work that `job(*arguments)` prepares, allowing `cap` seconds for a call.

    A job may be named as "module:function", so that this process need not import a peer.
    """
    name = job if isinstance(job, str) else f"{job.__module__}:{job.__qualname__}"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job")
        path.write_bytes(pickle.dumps((name, arguments, cap, repeat)))
        whole = _watch(["-m", "benchmarks.child", path], 2 * cap + _SET_UP, cap)
        return whole if whole.failure else Measure(whole.memory, **pickle.loads(path.read_bytes()))


def measure_command(arguments: Sequence[object], cap: float, runs: int = 1) -> Measure:
    """Time the cfbounds command from start to finish, as the median of some runs."""
    found = [_watch(["-m", "cfbounds", *arguments], cap, cap) for _ in range(runs)]
    typical = replace(found[0], seconds=statistics.median(run.seconds for run in found))
    return next((run for run in found if run.failure), typical)


def _watch(arguments: Sequence[object], limit: float, cap: float) -> Measure:
    command = [sys.executable, "-IS", _HERE / "watch.py", limit, sys.executable, *arguments]
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=_HERE.parent, check=True
    )
    used = json.loads(done.stdout)
    if used["status"] == -signal.SIGALRM:
        return Measure(used["memory"], failure=f"timed out at {cap:g} s", timed_out=True)
    if used["status"]:
        said = done.stderr.strip().rpartition("\n")[2][:120]
        return Measure(used["memory"], failure=f"failed with status {used['status']}: {said}")
    return Measure(used["memory"], used["seconds"])
