# A Python interpreter that has done its slow start already, and keeps its variables between calls.
# Talk to it with: kubectl ramet exec interpreter -- py 'CODE'
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: interpreter
spec:
  source:
    image: registry.lab:5000/python:latest
  command:
    - python3
    - -c
    - |
      import ast, contextlib, io, os, random, signal, socket, traceback

      # A fork copies the generator's state. Ramet has reseeded the kernel before this signal
      # comes, and seed() reads from the kernel. Reseed any other generator here too.
      signal.signal(signal.SIGUSR2, lambda *_: random.seed())

      # The warm-up. It draws nothing random, because every fork would have the same value.
      variables = {"random": random, "squares": [n * n for n in range(100_000)]}

      CLIENT = r"""#!/bin/bash
      exec 3<>/dev/tcp/127.0.0.1/7000 || exit
      printf '%s\0' "$*" >&3
      read -r status <&3
      cat <&3
      exit "${status:-1}"
      """

      def run(code: bytes) -> int:
          try:
              for statement in ast.parse(code).body:
                  exec(compile(ast.Interactive([statement]), "<py>", "single"), variables)
          except BaseException:
              print(traceback.format_exc(limit=0), end="")
              return 1
          return 0

      with open("/usr/local/bin/py", "w") as client:
          client.write(CLIENT)
      os.chmod("/usr/local/bin/py", 0o755)

      server = socket.create_server(("127.0.0.1", 7000))
      while True:
          with contextlib.suppress(OSError), server.accept()[0] as connection:
              request = b""
              while not request.endswith(b"\0") and (more := connection.recv(65536)):
                  request += more
              with contextlib.redirect_stdout(io.StringIO()) as output:
                  status = run(request.rstrip(b"\0"))
              connection.sendall(f"{status}\n{output.getvalue()}".encode(errors="replace"))
  readiness:
    tcpSocket:
      port: 7000
