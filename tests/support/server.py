"""A file server on loopback that can be slow, wrong or rude."""

import contextlib
import gzip
import http.server
import re
import threading
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Server(http.server.ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = Path(root)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log = []  # (method, path, bytes sent)
        self.fault = lambda path: None  # or a status, "short", "cut" or "stall"
        self.honours_range = True
        self.gzips = False
        self.retry_after = None
        self.delay = 0
        self.bytes_per_second = None
        self.running = self.most_running = 0
        self.lock, self.link = threading.Lock(), threading.Lock()

    def handle_error(self, request, client_address):
        """Clients hang up on the faults."""

    def sent(self, part=""):
        return sum(count for _, path, count in self.log if part in path)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        with server.lock:
            server.running += 1
            server.most_running = max(server.most_running, server.running)
        time.sleep(server.delay)
        with server.lock:
            server.running -= 1
        self.answer(server, unquote(urlsplit(self.path).path))

    do_HEAD = do_GET

    def answer(self, server, path):
        fault, file = server.fault(path), server.root / path.lstrip("/")
        status, body, headers = fault if isinstance(fault, int) else 200 if file.is_file() else 404, b"", {}
        if fault == "stall":
            time.sleep(2)
        if status == 429:
            headers = {"Retry-After": server.retry_after}
        if status == 200 and server.gzips and "gzip" in self.headers.get("Accept-Encoding", ""):
            # As Apache does, it counts ranges in the compressed stream.
            body, headers = gzip.compress(file.read_bytes(), 1), {"Content-Encoding": "gzip"}
            status = 416 if "Range" in self.headers else 200
        elif status == 200:
            about = file.stat()
            start, stop = 0, about.st_size
            headers = {
                "ETag": f'"{about.st_mtime_ns}"',
                "Last-Modified": formatdate(about.st_mtime, usegmt=True),
            }
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            if asked and server.honours_range:
                start, stop = int(asked[1]), min(stop, int(asked[2] or stop) + 1)
                status, headers["Content-Range"] = (
                    206 if start < stop else 416,
                    f"bytes {start}-{stop - 1}/{about.st_size}",
                )
            with file.open("rb") as handle:
                handle.seek(start)
                body = handle.read(max(0, stop - start))
        body = body[: len(body) // 2] if fault == "short" else body
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        body = b"" if self.command == "HEAD" else body[: len(body) // 2] if fault == "cut" else body
        server.log.append((self.command, path, len(body)))
        for start in range(0, len(body), 2**18):
            piece = body[start : start + 2**18]
            if server.bytes_per_second:
                with server.link:
                    time.sleep(len(piece) / server.bytes_per_second)
            self.wfile.write(piece)
        self.close_connection = fault == "cut"


@contextlib.contextmanager
def serve(root):
    server = Server(root)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
