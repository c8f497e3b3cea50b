# Warm Python interpreters for E2B's code-interpreter SDK, which asks for a template of this name.
# Use any image that has Python 3.9 or later and bash, and install your packages in `init`.
apiVersion: ramet.dev/v1
kind: SandboxPool
metadata:
  name: code-interpreter-v1
spec:
  replicas: 2
  template:
    image: registry.lab:5000/python:latest
    readiness:
      tcpSocket: {port: 49999}
      timeoutSeconds: 300
    command:
      - python3
      - -c
      - |
        import ast, base64, contextlib, ctypes, io, json, os, select, sys, threading, time, traceback
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        FORMATS = ["html", "markdown", "svg", "png", "jpeg", "latex", "json"]
        variables, running, count = {"__name__": "__main__"}, threading.Lock(), 0

        class Stream(io.TextIOBase):
            def __init__(self, kind, send):
                self.kind, self.send, self.held = kind, send, ""
            def write(self, text):
                self.held += text
                if "\n" in text or len(self.held) > 65536:
                    self.flush()
                return len(text)
            def flush(self):
                if self.held:
                    text, self.held = self.held, ""
                    self.send(self.kind, text=text, timestamp=time.time_ns())

        def show(value):
            shown = {"text": repr(value)}
            for name in [] if isinstance(value, type) else FORMATS:
                form = getattr(value, f"_repr_{name}_", lambda: None)()
                if form is not None:
                    shown[name] = base64.b64encode(form).decode() if isinstance(form, bytes) else form
            return shown

        def evaluate(code, send):
            """As in a notebook, the value of a last expression is the result."""
            tree = ast.parse(code, "<cell>")
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, "<cell>", "exec"), variables)
            value = last and eval(compile(ast.Expression(last.value), "<cell>", "eval"), variables)
            if value is not None:
                send("result", is_main_result=True, **show(value))

        def execute(request, send):
            global count
            count += 1
            send("number_of_executions", execution_count=count)
            added = request.get("env_vars") or {}
            before = {name: os.environ.get(name) for name in added}
            out, err = Stream("stdout", send), Stream("stderr", send)
            try:
                os.environ.update(added)
                with out, err, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
                    evaluate(request["code"], send)
            except BaseException as error:
                send("error", name=type(error).__name__, value=str(error), traceback=traceback.format_exc())
            finally:
                for name, value in before.items():
                    os.environ.pop(name, None) if value is None else os.environ.update({name: value})

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
                if self.path != "/execute" or request.get("language") not in (None, "python"):
                    return self.send_error(501, "This serves only run_code, in Python")
                self.send_response(200)
                self.end_headers()
                with running:
                    cell = threading.Thread(target=execute, args=(request, self.send))
                    cell.start()
                    # A client that has timed out hangs up, and that interrupts its cell.
                    while cell.join(0.5) or cell.is_alive():
                        if select.select([self.connection], [], [], 0)[0]:
                            interrupt = ctypes.c_ulong(cell.ident), ctypes.py_object(KeyboardInterrupt)
                            ctypes.pythonapi.PyThreadState_SetAsyncExc(*interrupt)

            def send(self, kind, **fields):
                with contextlib.suppress(OSError):
                    self.wfile.write(json.dumps({"type": kind, **fields}).encode() + b"\n")

            def log_message(self, *_):
                pass

        sys.path.insert(0, "")
        ThreadingHTTPServer(("127.0.0.1", 49999), Handler).serve_forever()
