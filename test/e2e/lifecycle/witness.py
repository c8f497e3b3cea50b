"""witness.py ADDRESS PORT LOG [URL]

Runs in the lab's network. Asks for URL without end, and listens to guests at ADDRESS and PORT.
Writes a line to LOG for each request, "answered" or "unanswered", and for each line that a guest
sends, with the address of its node first.
"""

import http.client
import socket
import sys
import threading
import time
import urllib.request

address, port, path, *urls = sys.argv[1:]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def note(line):
    with open(path, "a") as log:
        log.write(line + "\n")


def ask(url):
    # A node that is frozen has a queue of these connections when it goes on.
    try:
        with direct.open(url, timeout=5) as answer:
            note("answered" if answer.read() else "unanswered")
    except (OSError, http.client.HTTPException):
        note("unanswered")


def hear(connection, node):
    for line in connection.makefile():
        note(f"{node} {line.strip()}")


def listen(server):
    while True:
        connection, (node, _) = server.accept()
        threading.Thread(target=hear, args=(connection, node)).start()


threading.Thread(target=listen, args=(socket.create_server((address, int(port))),)).start()
while True:
    for each in urls:
        threading.Thread(target=ask, args=(each,)).start()
    time.sleep(0.5)
