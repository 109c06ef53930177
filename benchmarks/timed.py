"""Prints a command's seconds and peak bytes.

It is a process of its own because a child's peak memory starts at its parent's.
"""

import os
import sys
import time

quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
began = time.perf_counter()
_, status, usage = os.wait4(
    os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0
)
print(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
