"""Run `CAP COMMAND...` under caps on time and memory, and print what it used as JSON.

A process starts with its parent's peak memory as its own. This script is a parent too small to
matter, so it must import nothing large.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import time

MEMORY_CAP = 8 * 2**30


def main(cap: float, command: list[str]) -> None:
    """Run the command. Its errors pass through, and its output is dropped."""
    if sys.platform == "linux":
        hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        soft = MEMORY_CAP if hard == resource.RLIM_INFINITY else min(MEMORY_CAP, hard)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(process.pid, signal.SIGKILL))
    signal.setitimer(signal.ITIMER_REAL, cap)
    _, status, usage = os.wait4(process.pid, 0)
    left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    used = {
        "seconds": time.perf_counter() - began,
        "memory": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "status": -signal.SIGALRM if left == 0 and process.returncode else process.returncode,
    }
    print(json.dumps(used))


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
