"""Loaded into a guest's interpreter by the tests of credentials. It loads its authorities once."""

import hashlib
import http.client
import ssl

context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT


def dial(host="api.test"):
    return http.client.HTTPSConnection(host, 7130, context=context)


def get(path, connection=None, **headers):
    connection = connection or dial()
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def upload(size):
    body, connection = bytes(range(256)) * (size // 256), dial()
    connection.request("POST", "/upload", body)
    return connection.getresponse().read().decode() == hashlib.md5(body).hexdigest()


def events():
    connection = dial()
    connection.request("GET", "/events")
    response = connection.getresponse()
    first = response.readline()
    get("/go-on")
    return (first + response.read()).decode()


def echo_over_websocket():
    connection = dial()
    connection.request("GET", "/socket", headers={"Upgrade": "websocket", "Sec-WebSocket-Key": "k"})
    stream = connection.sock.makefile("rb")
    while stream.readline().strip():
        pass
    connection.sock.sendall(b"\x81\x82\0\0\0\0hi")
    return stream.read(4)[2:].decode()
