"""Loaded into a guest's interpreter by the tests of networks."""

import errno
import itertools
import socket
import threading
import time


def outcome(action, *arguments):
    """The name of the error, or "ok" if there is none."""
    try:
        action(*arguments)
    except socket.gaierror as error:
        absent = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
        return "no such name" if absent else "DNS failed"
    except OSError as error:
        return errno.errorcode.get(error.errno, "timed out")
    return "ok"


def connect(host, port):
    # As bytes, a name needs no codec to be imported.
    return socket.create_connection((host.encode(), port), timeout=30)


def exchange(connection, data=b"hello\n"):
    connection.sendall(data)
    assert connection.recv(len(data), socket.MSG_WAITALL) == data


def reach(host, port, data=b"hello\n"):
    def visit():
        with connect(host, port) as connection:
            connection.settimeout(None)
            exchange(connection, data)

    return outcome(visit)


def reach_in_pieces(host, port, data):
    def visit():
        with connect(host, port) as connection:
            connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
            for piece in data[:3], data[3:60], data[60:]:
                time.sleep(0.1)
                connection.sendall(piece)
            assert connection.makefile("rb").read(len(data)) == data

    return outcome(visit)


def look_up(name, kind, transport):
    """The reply's code, how many answers it has, and its bytes in hex."""
    with open("/etc/resolv.conf") as file:
        server = next(line.split()[1] for line in file if line.startswith("nameserver"))
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = b"id\1\0\0\1\0\0\0\0\0\0" + labels + bytes([0, 0, kind, 0, 1])
    with socket.socket(type=transport) as connection:
        connection.settimeout(30)
        connection.connect((server, 53))
        if transport == socket.SOCK_STREAM:
            connection.sendall(len(query).to_bytes(2, "big") + query)
            replies = connection.makefile("rb")
            reply = replies.read(int.from_bytes(replies.read(2), "big"))
        else:
            connection.send(query)
            reply = connection.recv(512)
    return reply[3] & 15, reply[7], reply.hex()


def ask(server, port, host):
    with connect(server, port) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        return connection.makefile().read()


def send_from(source, address, port):
    """Sends a datagram that holds its own source address, which needn't be the guest's."""
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        sender.bind((source, 0))
        sender.sendto(source.encode(), (address, port))


def ipv6_neighbours():
    """Turns IPv6 on and asks everyone on the link to answer."""
    for setting in ("accept_dad", "disable_ipv6"):
        with open(f"/proc/sys/net/ipv6/conf/eth0/{setting}", "w") as file:
            file.write("0")
    with socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6) as ping:
        ping.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
        ping.settimeout(2)
        ping.sendto(b"\x80\0\0\0\0\1\0\1", (b"ff02::1", 0, 0, socket.if_nametoindex("eth0")))
        return outcome(ping.recv, 100)


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments).start()


streaming = True


def stream(host, port):
    """Sends numbered lines. Once the connection breaks, it says so on a new one."""
    try:
        with connect(host, port) as connection:
            connection.settimeout(None)
            for number in itertools.takewhile(lambda _: streaming, itertools.count()):
                exchange(connection, f"{socket.gethostname()} {number}\n".encode())
                time.sleep(0.2)
            exchange(connection, b"end\n")
    except OSError:
        reach(host, port, f"{socket.gethostname()} reconnected\n".encode())


polling = True
polls = []


def poll(targets):
    while polling:
        polls.append([reach(*target) for target in targets])
        time.sleep(0.05)


pestering = True
pestered = []


def pester(address, port, pause=0):
    while pestering:
        pestered.append(outcome(send_from, "0.0.0.0", address, port))
        time.sleep(pause)


kept = []


def churn(host, port, count):
    """Makes that many connections, of which it keeps a tenth and half closes another."""
    address = socket.gethostbyname(host)
    for number in range(count):
        connection = connect(address, port)
        exchange(connection)
        if number % 10 == 1:
            connection.shutdown(socket.SHUT_WR)
        if number % 10 < 2:
            kept.append(connection)
        else:
            connection.close()
    return count


def hoard(host, port, count):
    """Keeps up to that many more connections, and returns whether it got them all."""
    address = socket.gethostbyname(host)

    def take():
        for _ in range(count):
            connection = connect(address, port)
            exchange(connection)
            kept.append(connection)

    return outcome(take) == "ok"


def vanish():
    """Forgets the connections that it has kept, and tells their peers nothing."""
    tcp_repair = 19
    while kept:
        with kept.pop() as connection:
            outcome(connection.setsockopt, socket.SOL_TCP, tcp_repair, 1)
