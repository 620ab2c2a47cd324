"""Servers on loopback: one of files that can be slow, wrong or rude, and one that stands for S3."""

import contextlib
import gzip
import http.server
import mmap
import re
import threading
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit


class Rounds:
    """Counts round trips without a clock: requests are held until this process has nothing else to do.

    All that are held are then answered together, so each round is of requests that wait for none of it.
    """

    def __init__(self):
        self._rounds, self._held, self._lock = None, [], threading.Lock()

    def hold(self, request):
        with self._lock:
            if self._rounds is None:
                return
            self._held.append((request, released := threading.Event()))
        released.wait()

    @contextlib.contextmanager
    def counting(self):
        """Give a list that gets the requests of each round."""
        self._rounds = rounds = []
        releaser = threading.Thread(target=self._release_rounds, args=[rounds])
        releaser.start()
        try:
            yield rounds
        finally:
            with self._lock:
                self._rounds = None
            releaser.join()

    def _release_rounds(self, rounds):
        quiet_looks = 0
        while self._rounds is not None or self._held:
            before = time.process_time() - time.thread_time()
            time.sleep(0.002)
            is_quiet = not _others_run() and time.process_time() - time.thread_time() - before < 2e-4
            quiet_looks = quiet_looks + 1 if is_quiet and self._held else 0
            if quiet_looks >= 5 or (self._held and self._rounds is None):
                with self._lock:
                    held, self._held, quiet_looks = self._held, [], 0
                rounds.append([request for request, _ in held])
                for _, released in held:
                    released.set()


def _others_run():
    """Tell whether another thread is running, or waits only for a core."""
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            state = (task / "stat").read_bytes().rpartition(b") ")[2][:1]
            if state in (b"R", b"D") and int(task.name) != threading.get_native_id():
                return True
    return False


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
        self.moved_range = lambda start, stop: (start, stop)
        self.gzips = False
        self.retry_after = None
        self.delay = 0
        self.bytes_per_second = None
        self.running = self.most_running = 0
        self.rounds = Rounds()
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
        server.rounds.hold(f"{self.command} {self.path}")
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
                start, stop = server.moved_range(int(asked[1]), min(stop, int(asked[2] or stop) + 1))
                status, headers["Content-Range"] = (
                    206 if start < stop else 416,
                    f"bytes {start}-{stop - 1}/{about.st_size}",
                )
            with file.open("rb") as handle:
                handle.seek(start)
                length = max(0, stop - start)
                # A test of the client's memory must not see the server's.
                is_huge = length == about.st_size >= 2**26
                body = mmap.mmap(handle.fileno(), 0, prot=mmap.PROT_READ) if is_huge else handle.read(length)
        body = body[: len(body) // 2] if fault == "short" else body
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        body = b"" if self.command == "HEAD" else body[: len(body) // 2] if fault == "cut" else body
        # This is before the client can go on, and look at the log.
        server.log.append((self.command, path, len(body)))
        self.end_headers()
        for start in range(0, len(body), 2**18):
            piece = body[start : start + 2**18]
            if server.bytes_per_second:
                with server.link:
                    time.sleep(len(piece) / server.bytes_per_second)
            self.wfile.write(piece)
        self.close_connection = fault == "cut"


@contextlib.contextmanager
def serve_s3(secret="testing"):
    """Run moto with an empty `bucket`. Its `log` has each request, and `refuses` may forbid some."""
    import s3fs
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import WSGIRequestHandler, make_server

    class QuietHandler(WSGIRequestHandler):
        def log(self, *arguments):
            pass

    moto = DomainDispatcherApplication(create_backend_app)
    s3 = SimpleNamespace(log=[], rounds=Rounds(), refuses=lambda request: False)

    def answer(environment, start_response):
        is_listing = "list-type" in environment["QUERY_STRING"]
        request = f"{'LIST' if is_listing else environment['REQUEST_METHOD']} {environment['PATH_INFO']}"
        s3.log.append(request)
        s3.rounds.hold(request)
        if s3.refuses(request):
            start_response("403 Forbidden", [])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        return moto(environment, start_response)

    server = make_server("127.0.0.1", 0, answer, threaded=True, request_handler=QuietHandler)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    s3.options = {"key": "testing", "secret": secret, "endpoint_url": f"http://127.0.0.1:{server.port}"}
    s3.files = s3fs.S3FileSystem(**s3.options, skip_instance_cache=True)
    s3.files.mkdir("bucket")
    try:
        yield s3
    finally:
        # moto keeps its buckets for as long as the process lives.
        s3.files.invalidate_cache()
        s3.files.rm("bucket", recursive=True)
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def serve(root):
    server = Server(root)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
