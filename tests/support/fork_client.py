"""Stands in for `python`: fork_client.py SOCKET ARGUMENTS... has `fork_server` run the arguments.

The program gets this process's open files, directory and environment, and this process ends as it ends.
"""

import json
import os
import signal
import socket
import sys

if __name__ == "__main__":
    descriptors = [int(name) for name in os.listdir("/dev/fd") if os.path.lexists(f"/dev/fd/{name}")]
    request = {
        "arguments": sys.argv[2:],
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "descriptors": descriptors,
    }
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        socket.send_fds(connection, [b"\0"], descriptors)
        connection.sendall(json.dumps(request).encode() + b"\n")
        status = int(connection.makefile().readline())
    if status < 0:
        os.kill(os.getpid(), signal.Signals(-status))
    sys.exit(status if status >= 0 else 128 - status)
