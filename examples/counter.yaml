# A Python program whose state is only in its memory: a random number, and a count of seconds.
# Ask it with: kubectl ramet exec counter -- cat /run/state
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: counter
spec:
  source:
    image: registry.lab:5000/python:latest
  command:
    - python3
    - -c
    - |
      import os, random, socket, threading, time

      lucky_number = random.randrange(1_000_000)
      started_in = socket.gethostname()
      count = 0

      def keep_counting():
          global count
          while True:
              time.sleep(1)
              count += 1

      threading.Thread(target=keep_counting).start()
      while True:
          os.mkfifo("/run/next")
          os.replace("/run/next", "/run/state")
          with open("/run/state", "w") as reader:
              print(f"{socket.gethostname()}: {started_in=} {lucky_number=} {count=}", file=reader)
  readiness:
    exec:
      command: [test, -p, /run/state]
