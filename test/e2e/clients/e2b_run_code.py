"""The code interpreter on real guests. integrations/test_interpreter.py has its logic."""

import contextlib

from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

sandbox = Sandbox.create(envs={"CITY": "Oslo"}, timeout=1200)
ran = sandbox.run_code("import os, random; total = 40; os.system('id -un'); os.environ['CITY']")
assert (ran.text, "".join(ran.logs.stdout)) == ("Oslo", "user\n"), ran
assert sandbox.run_code("echo $CITY", language="bash").logs.stdout == ["Oslo\n"]

sandbox.run_code("random.seed(1)")
draws = [
    each.run_code("total + random.random()").text for each in [sandbox, *sandbox.fork(count=2)]
]
assert len(set(draws)) == 3 and all(each.startswith("40.") for each in draws), draws

with contextlib.suppress(TimeoutException):
    sandbox.run_code("while True: pass", timeout=5)
assert sandbox.run_code("total").text == "40"

plotted = sandbox.run_code("import matplotlib.pyplot as plt; plt.bar(['a'], [3]); plt.show()")
assert plotted.results[0].png and plotted.results[0].chart.elements[0].value == 3

assert sandbox.run_code("os._exit(1)").error.name == "StateLost"
assert sandbox.run_code("total").error.name == "NameError"
print("passed")
