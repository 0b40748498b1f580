"""Runs a command, and writes its seconds, CPU seconds and peak megabytes to a file.

A child's peak includes that of the process that forked it, so this small one does the forking.
"""

import os
import sys
import time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
with open(sys.argv[1], "w") as file:
    print(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
