"""web.py ADDRESS PORT TLS_DIRECTORY FILES

HTTPS on PORT, and plain HTTP on the next. It prints a line of JSON for each request, and its
answers never have the request's headers in them.
"""

import base64
import functools
import hashlib
import http.server
import json
import ssl
import sys
import threading

WEBSOCKET_KEY = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
may_go_on = threading.Semaphore(0)


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_request(self, *_):
        seen = {
            "path": self.path,
            "host": self.headers["Host"],
            "key": self.headers["Authorization"],
        }
        print(json.dumps(seen), flush=True)

    def log_error(self, *_):
        pass

    def do_GET(self):
        if self.path == "/events":
            self.send_events()
        elif self.path == "/socket":
            self.echo_frame()
        else:
            if self.path == "/go-on":
                may_go_on.release()
            super().do_GET()

    def do_POST(self):
        digest = hashlib.md5(self.rfile.read(int(self.headers["Content-Length"]))).hexdigest()
        self.send_response(200)
        self.send_header("Content-Length", len(digest))
        self.end_headers()
        self.wfile.write(digest.encode())

    def send_events(self):
        """The second comes only once the client has seen the first."""
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"data: first\n")
        may_go_on.acquire()
        self.wfile.write(b"data: second\n")

    def echo_frame(self):
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_KEY).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof).decode())
        self.end_headers()
        size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
        self.wfile.write(bytes([0x81, size]) + text)
        self.close_connection = True


def main(address, port, tls, files):
    handler = functools.partial(Handler, directory=files)
    secure, plain = (
        http.server.ThreadingHTTPServer((address, int(port) + n), handler) for n in (0, 1)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{tls}/tls.crt", f"{tls}/tls.key")
    secure.socket = context.wrap_socket(secure.socket, True, do_handshake_on_connect=False)
    secure.handle_error = plain.handle_error = lambda *_: None
    threading.Thread(target=plain.serve_forever).start()
    print("{}", flush=True)
    secure.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
