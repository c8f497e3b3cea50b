"""Runs in the lab's network namespace, as the world outside the node.

On every address there it echoes TCP on two ports and takes UDP on the first. On a third it speaks
first. It is also the husk's DNS servers. It prints a line of JSON for everything that reaches it.
"""

import asyncio
import itertools
import json
import socket
import sys

PORT, OTHER_PORT, GREETING_PORT = 7101, 7102, 7109
A, CNAME, TXT = b"\0\1", b"\0\5", b"\0\x10"
numbers = itertools.count()


def report(kind: str, **fields: object) -> None:
    print(json.dumps({"kind": kind, **fields}), flush=True)


async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    number = next(numbers)
    address, port = writer.get_extra_info("sockname")
    peer = writer.get_extra_info("peername")[0]
    report("connection", number=number, address=address, port=port, peer=peer)
    try:
        while data := await reader.read(65536):
            report("data", number=number, text=data.decode("latin-1"))
            writer.write(data)
    except OSError:
        pass
    writer.close()


async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.write(b"welcome\n")
    await echo(reader, writer)


def take_datagram(server: socket.socket) -> None:
    report("datagram", text=server.recv(512).decode("latin-1"))


def records(name: str, kind: bytes, names: dict[str, str]) -> list[bytes]:
    """A name that stands for another is an alias. Each has one text, which is itself."""

    def encoded(text: str) -> bytes:
        return b"".join(bytes([len(label)]) + label.encode() for label in text.split(".")) + b"\0"

    def record(kind: bytes, data: bytes) -> bytes:
        return encoded(name) + kind + b"\0\1\0\0\0\0" + len(data).to_bytes(2, "big") + data

    if kind == TXT:
        return [record(TXT, bytes([len(name)]) + name.encode())]
    if names[name] in names:
        return [record(CNAME, encoded(names[name])), *records(names[name], kind, names)]
    return [record(A, socket.inet_aton(names[name]))]


def answer_query(server: socket.socket, names: dict[str, str]) -> None:
    query, peer = server.recvfrom(512)
    labels, at = [], 12
    while query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]].decode().lower())
        at += 1 + query[at]
    name = ".".join(labels)
    report("query", name=name)
    question = query[12 : at + 5]
    if name in names:
        found = records(name, question[-4:-2], names)
        header = b"\x81\x80\0\1\0" + bytes([len(found)]) + b"\0\0\0\0"
        server.sendto(query[:2] + header + question + b"".join(found), peer)
    else:
        server.sendto(query[:2] + b"\x81\x83\0\1\0\0\0\0\0\0" + question, peer)


def udp_server(address: str, port: int) -> socket.socket:
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((address, port))
    return server


async def serve(zones: dict[str, dict[str, str]]) -> None:
    """`zones` has the names that each DNS server knows, by its address."""
    loop = asyncio.get_running_loop()
    for server, names in zones.items():
        dns = udp_server(server.partition(":")[0], 53)
        loop.add_reader(dns, answer_query, dns, names)
    datagrams = udp_server("", PORT)
    loop.add_reader(datagrams, take_datagram, datagrams)
    servers = [await asyncio.start_server(echo, "0.0.0.0", port) for port in (PORT, OTHER_PORT)]
    servers.append(await asyncio.start_server(greet, "0.0.0.0", GREETING_PORT))
    report("ready")
    await servers[0].serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(json.loads(sys.argv[1])))
