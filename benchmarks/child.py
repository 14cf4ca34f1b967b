"""The process that times one job: it reads the job from a file, and writes the outcome there."""

import pickle
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

Work = Callable[[], object]

LONG = 2.0  # seconds; work that takes longer is timed once
_ENOUGH, _MOST_CALLS = 0.25, 50


def time_calls(work: Work, cap: float, repeat: bool) -> dict[str, object]:
    """Time the work. Past `cap`, the alarm ends the process, even inside a solver."""
    times: list[float] = []
    while True:
        signal.setitimer(signal.ITIMER_REAL, cap)
        began = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - began)
        signal.setitimer(signal.ITIMER_REAL, 0)
        first, *later = times
        if not repeat or first > LONG or sum(later) > _ENOUGH or len(later) >= _MOST_CALLS:
            return {"seconds": statistics.median(later or times), "first": first, "answer": answer}


def main(path: Path) -> None:
    """Run the job in a file."""
    job, arguments, cap, repeat = pickle.loads(path.read_bytes())
    try:
        outcome = time_calls(resolve_name(job)(*arguments), cap, repeat)
    except ModuleNotFoundError as error:
        outcome = {"failure": f"missing: {error.name}"}
    except MemoryError:
        outcome = {"failure": "out of memory"}
    except Exception as error:
        outcome = {"failure": f"failed: {type(error).__name__}: {error}".splitlines()[0][:120]}
    signal.setitimer(signal.ITIMER_REAL, 0)
    path.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
