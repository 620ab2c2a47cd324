"""Running the command, and watching what is read."""

import contextlib
import io
import os
import subprocess
import sys
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from virtual_mdp import VirtualMDPWarning
from virtual_mdp._cli.main import main
from virtual_mdp._codecs.codec import Codec
from virtual_mdp._storage.files import LocalFile

ROOT = Path(__file__).parents[2]
VMDP = str(Path(sys.executable).with_name("vmdp"))
CRASH_ADVICE = "Run it with --debug for the traceback."
# Code that lists in `opened` every file that its process opens.
WATCH_OPENED = (
    "import sys; opened = [];"
    "sys.addaudithook(lambda event, about: event == 'open' and opened.append(str(about[0])));"
)


def vmdp(*arguments, status=0, crashes=False):
    """Run the command in this process. Returns all that it printed.

    A failed check and an exception within neural-lam have the same status, so `crashes` tells them apart.
    """
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["vmdp", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(action="always", category=VirtualMDPWarning),
    ):
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    assert code == status, output.getvalue()
    assert (CRASH_ADVICE in output.getvalue()) == crashes, output.getvalue()
    return output.getvalue()


def run(*command, status=0, env=None, **options):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=600,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout + done.stderr


def python(code, **options):
    """Run code in a new interpreter. `forked.forked_python` is seconds quicker."""
    return run(sys.executable, "-W", "ignore", "-c", code, **options)


def unwarned():
    """For a step whose warnings another test is about; elsewhere they are errors."""
    return warnings.catch_warnings(action="ignore", category=VirtualMDPWarning)


@dataclass
class Reads:
    events: list = field(default_factory=list)  # (file, bytes)
    decodes: list = field(default_factory=list)

    def files(self, *parts):
        return {name for name, _ in self.events if any(part in name for part in parts)}

    def bytes(self, part):
        return sum(count for name, count in self.events if part in name)

    def decoded(self, part):
        return Counter(name for name in self.decodes if part in name[0])

    @property
    def data_chunks(self):
        return self.files("/state/c/", "/forcing/c/")


@contextlib.contextmanager
def watch_reads():
    reads, read, head, decode = Reads(), LocalFile.read, LocalFile.head, Codec.decode

    def counted_read(self, spans):
        parts = read(self, spans)
        reads.events.append((self.path, sum(map(len, parts))))
        return parts

    def counted_head(self, count=None):
        data = head(self, count)
        reads.events.append((self.path, len(data)))
        return data

    def counted_decode(self, fetched):
        reads.decodes.append((fetched.blob.name, fetched.blob.offset))
        return decode(self, fetched)

    with (
        mock.patch.multiple(LocalFile, read=counted_read, head=counted_head),
        mock.patch.object(Codec, "decode", counted_decode),
    ):
        yield reads


def snapshot(directory):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(path): (path.stat().st_mtime_ns, hash(path.read_bytes())) for path in files}
