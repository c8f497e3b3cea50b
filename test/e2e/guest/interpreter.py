"""Runs the code that is written to one pipe, and answers on another, in one line of JSON."""

import ast
import json
import os

variables = {}


def run(code):
    module = ast.parse(code)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<request>", "exec"), variables)
    return last and eval(compile(ast.Expression(last.value), "<request>", "eval"), variables)


os.mkfifo("/run/requests")
os.mkfifo("/run/replies")
while True:
    with open("/run/requests") as requests:
        request = requests.read()
    try:
        reply = json.dumps({"value": run(request)})
    except Exception as error:
        reply = json.dumps({"error": repr(error)})
    with open("/run/replies", "w") as replies:
        print(reply, file=replies)
