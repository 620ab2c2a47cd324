"""Imports some libraries once, and forks a process for each program that `fork_client` asks for.

It never imports virtual_mdp, so every program still does that itself. It ends when its standard input
closes, and a program is killed when its client goes away, so nothing outlives the tests.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import types
import warnings

from tests.support.speed import collect_garbage_rarely, keep_zarr_on_its_thread


def preload(libraries):
    gc.disable()
    for library in libraries:
        importlib.import_module(library)
    assert "virtual_mdp" not in sys.modules
    collect_garbage_rarely()
    keep_zarr_on_its_thread()
    gc.enable()


def reap_children(*_):
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_for_next_client(listener):
    """Returns a client's connection, and only in a child. The server itself never leaves the loop."""
    signal.signal(signal.SIGCHLD, reap_children)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def supervise(program, connection):
    """Tell the client how the program ended. Then, or if the client goes first, kill all that is left."""

    def kill_group():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(program, signal.SIGKILL)

    def wait_for_hang_up():
        select.select([connection, sys.stdin], [], [])
        kill_group()

    try:
        threading.Thread(target=wait_for_hang_up, daemon=True).start()
        status = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
        kill_group()
        connection.sendall(f"{status}\n".encode())
    finally:
        os._exit(0)


def run_as_python_would(arguments):
    if arguments[0] == "-c":
        sys.argv, sys.path[0] = ["-c", *arguments[2:]], ""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(compile(arguments[1], "<string>", "exec"), vars(main))
    elif arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], os.getcwd()
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")


def serve(listener):
    connection = fork_for_next_client(listener)
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if program := os.fork():
        supervise(program, connection)
    os.setsid()
    connection.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module=r"virtual_mdp\b")
    warnings.filterwarnings("default", "create_graph.py is deprecated")  # as in pyproject.toml
    run_as_python_would(request["arguments"])


if __name__ == "__main__":
    preload(sys.argv[2:])
    serve(socket.socket(fileno=int(sys.argv[1])))
