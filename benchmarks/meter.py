"""Runs a command, and prints its exit status, time and peak memory as JSON.

A child's peak starts at its parent's size, so this parent imports next to nothing.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    # macOS counts bytes, and Linux KiB.
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    cpu = usage.ru_utime + usage.ru_stime
    print(json.dumps({"status": status, "time": seconds, "cpu": cpu, "megabytes": megabytes}))
