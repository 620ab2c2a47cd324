"""A directory served as an object store would: byte ranges, ETags, and a wait for each request.

It runs in a process of its own, and costs so little that the client is what a benchmark measures.
"""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from urllib.parse import unquote
from urllib.request import urlopen

_RANGE = re.compile(rb"\r\nRange: bytes=(\d+)-(\d+)", re.IGNORECASE)


class Counts:
    """`round_trips` is the longest chain of requests in which each came after the one before was answered."""

    def __init__(self):
        self.requests = self.bytes = self.in_flight = self.most_in_flight = self.round_trips = 0


class Connection(asyncio.Protocol):
    counts = Counts()

    def __init__(self, root, latency):
        self.root, self.latency, self.received = root, latency, b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        if not self.received.endswith(b"\r\n\r\n"):
            return
        request, self.received, counts = self.received, b"", Connection.counts
        method, path = request.decode().split(" ", 2)[:2]
        if path == "/-/counts":
            Connection.counts, body = Counts(), json.dumps(vars(counts)).encode()
            self.send("200 OK", len(body), "", body)
            return
        counts.requests, counts.in_flight = counts.requests + 1, counts.in_flight + 1
        counts.most_in_flight = max(counts.most_in_flight, counts.in_flight)
        arguments = method, unquote(path), _RANGE.search(request), counts, counts.round_trips + 1
        asyncio.get_running_loop().call_later(self.latency, self.answer, *arguments)

    def answer(self, method, path, asked, counts, place_in_chain):
        counts.in_flight, counts.round_trips = counts.in_flight - 1, max(counts.round_trips, place_in_chain)
        if not os.path.isfile(self.root + path):
            self.send("404 Not Found", 0)
            return
        with open(self.root + path, "rb", buffering=0) as file:
            about = os.fstat(file.fileno())
            status, headers, start, stop = "200 OK", f'ETag: "{about.st_mtime_ns}"\r\n', 0, about.st_size
            if asked:
                start, stop = min(int(asked[1]), stop), min(int(asked[2]) + 1, stop)
                status = "206 Partial Content" if start < stop else "416 Range Not Satisfiable"
                headers += f"Content-Range: bytes {start}-{stop - 1}/{about.st_size}\r\n"
            self.send(status, stop - start, headers)
            if method == "GET":
                counts.bytes += stop - start
                self.send_part(file.fileno(), start, stop)

    def send(self, status, length, headers="", body=b""):
        self.transport.write(
            f"HTTP/1.1 {status}\r\nContent-Length: {length}\r\n{headers}\r\n".encode() + body
        )

    def send_part(self, descriptor, start, stop):
        """The kernel sends what fits into the socket without a copy, and asyncio sends the rest."""
        if start < stop and not self.transport.get_write_buffer_size():
            with contextlib.suppress(OSError):
                socket = self.transport.get_extra_info("socket")
                start += os.sendfile(socket.fileno(), descriptor, start, stop - start)
        self.transport.write(os.pread(descriptor, stop - start, start))


@contextlib.contextmanager
def object_server(root, latency):
    """Give the URL of `root`."""
    with subprocess.Popen(
        [sys.executable, "-I", __file__, root, str(latency)], stdout=subprocess.PIPE
    ) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def counts_since_last(url):
    with urlopen(f"{url}/-/counts") as answer:
        return json.load(answer)


async def _serve(root, latency):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(root, latency), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], float(sys.argv[2])))
