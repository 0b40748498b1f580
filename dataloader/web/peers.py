"""Which user of this machine is at the other end of a loopback connection."""

from __future__ import annotations

from contextlib import suppress


def users_of(local_port: int, remote_port: int) -> set[int]:
    """Who holds a TCP socket between these ports. Empty where the system does not tell."""
    ends = [f"{local_port:04X}", f"{remote_port:04X}"]
    users = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as lines:
            for row in map(str.split, lines):
                # A closed socket stays listed for a while, with no inode and no user.
                if [end[-4:] for end in row[1:3]] == ends and row[9] != "0":
                    users.add(int(row[7]))
    return users
