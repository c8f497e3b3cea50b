"""Two processes draw random bytes nonstop. In a child, each saves those from around the fork."""

import collections
import os
import time

generation = os.open("/run/ramet/generation", os.O_RDONLY)
path = "/run/draws-a" if os.fork() else "/run/draws-b"
draws = collections.deque(maxlen=400)


def draw():
    draws.append((os.getrandom(16), time.monotonic_ns()))


for _ in range(400):
    draw()
open(f"{path}.started", "w").close()
while os.pread(generation, 1, 0) == b"0":
    draw()
for _ in range(200):
    draw()

with open(f"{path}.partial", "w") as file:
    file.writelines(f"{value.hex()} {when}\n" for value, when in draws)
os.rename(f"{path}.partial", path)
