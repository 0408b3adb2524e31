"""Run a command, then print its wall time, CPU time, peak RSS in megabytes and exit code."""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
wall_seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
print(f"\n{[wall_seconds, cpu_seconds, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)]}")
