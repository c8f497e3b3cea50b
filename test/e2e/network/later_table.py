"""later_table.py add|delete: a table with a set whose kind of key crashes Debian 12's nft."""

import socket
import struct
import sys

NETLINK_NETFILTER, NFTABLES = 12, 10
BATCH_BEGIN, BATCH_END = 16, 17
NEW_TABLE, DELETE_TABLE, NEW_SET = (NFTABLES << 8 | kind for kind in (0, 2, 9))
REQUEST, CREATE = 0x1, 0x400
TABLE, NAME, KEY_LENGTH, ID, USER_DATA = 1, 2, 5, 10, 13


def message(kind, attributes, flags=0):
    body = struct.pack(">BBH", socket.AF_INET, 0, NFTABLES)
    for number, value in attributes.items():
        body += struct.pack("HH", 4 + len(value), number) + value + bytes(-len(value) % 4)
    return struct.pack("IHHII", 16 + len(body), kind, REQUEST | flags, 0, 0) + body


table, four = {TABLE: b"later\0"}, (4).to_bytes(4, "big")
fields = {NAME: b"set\0", KEY_LENGTH: four, ID: four, USER_DATA: b"\3\10\0\4\4\0\0\0\1\0"}
changes = {
    "add": message(NEW_TABLE, table, CREATE) + message(NEW_SET, table | fields, CREATE),
    "delete": message(DELETE_TABLE, table),
}
with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as kernel:
    kernel.send(message(BATCH_BEGIN, {}) + changes[sys.argv[1]] + message(BATCH_END, {}))
