"""best_of_n.py SANDBOX N ATTEMPT CHECK

Forks a sandbox N times, runs the shell command ATTEMPT and then CHECK in every fork, keeps the one
for which CHECK prints the highest number, and prints its name. The sandbox itself is untouched.
"""

import json
import secrets
import subprocess
import sys


def ramet(*args: str, check: bool = True) -> str:
    return subprocess.run(
        ["kubectl", "ramet", *args], stdout=subprocess.PIPE, text=True, check=check
    ).stdout


def score(result: dict[str, object]) -> float:
    try:
        return float(str(result["stdout"])) if result["exitCode"] == 0 else -float("inf")
    except (KeyError, ValueError):
        return -float("inf")


source, count, attempt, check = sys.argv[1:]
group = f"try-{secrets.token_hex(3)}"
in_all = ["exec", "-l", f"ramet.dev/group={group}", "--timeout=30m"]

# If this script dies, the ttl ends the forks.
ramet("fork", source, "--name", group, "--replicas", count, "--ttl=2h")
print(ramet(*in_all, "--", "sh", "-c", attempt, check=False), end="", file=sys.stderr)
results = json.loads(ramet(*in_all, "-o", "json", "--", "sh", "-c", check, check=False))["items"]

best = max(results, key=score)
if score(best) == -float("inf"):
    sys.exit(f"no fork passed the check; look into them, and then delete sandbox/{group}")
ramet("keep", best["sandbox"])
print(best["sandbox"])
