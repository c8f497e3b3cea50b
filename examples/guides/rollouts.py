"""rollouts.py SANDBOX WORKERS EPISODES COMMAND

Runs the shell command COMMAND once for each episode, always from the sandbox's present state, and
prints a line of JSON with what it printed. COMMAND gets the episode's number in $EPISODE.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor


def kubectl(*args: str) -> str:
    return subprocess.run(["kubectl", *args], stdout=subprocess.PIPE, text=True, check=True).stdout


source, workers, episodes, command = sys.argv[1:]
start = kubectl("ramet", "branch", "create", source).strip()


def work(index: int, sandbox: str) -> None:
    for episode in range(index, int(episodes), int(workers)):
        if episode != index:
            kubectl("ramet", "rollback", sandbox, start)
        run = ["exec", sandbox, "--timeout=10m", "--env", f"EPISODE={episode}"]
        output = kubectl("ramet", *run, "--", "sh", "-c", command)
        print(json.dumps({"episode": episode, "output": output}) + "\n", end="", flush=True)


try:
    sandboxes = kubectl("ramet", "run", start, "--branch", start, "--replicas", workers).split()
    with ThreadPoolExecutor(len(sandboxes)) as pool:
        list(pool.map(work, range(len(sandboxes)), sandboxes))
finally:
    kubectl("delete", "--ignore-not-found", f"sandbox/{start}", f"branch/{start}")
