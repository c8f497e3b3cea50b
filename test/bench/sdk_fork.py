"""sdk_fork.py SANDBOX_ID COUNT

Forks a sandbox with E2B's own Python package, and prints the milliseconds until every fork has
answered a command. The lines before that are their answers.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox

# What the package lets one call ask for.
MOST_FORKS = 20


def answer(fork):
    return fork.commands.run("cat /run/mark", user="root", timeout=600).stdout


source, count = Sandbox.connect(sys.argv[1]), int(sys.argv[2])
start = time.monotonic()
forks = []
while left := count - len(forks):
    forks += source.fork(count=min(left, MOST_FORKS), timeout=1200, request_timeout=600)
with ThreadPoolExecutor(8) as pool:
    answers = list(pool.map(answer, forks))
print(*answers, 1000 * (time.monotonic() - start), sep="\n")
