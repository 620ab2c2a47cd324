"""Imports some libraries once, and forks a process for each program that `fork_client` asks for.

    fork_server BARE_PYTHON BARE_LISTENER LISTENER LIBRARIES...

It splits in two. The half that serves the bare listener never imports virtual_mdp, and the other has
imported it. Both end when their standard input closes, and a program is killed when its client goes away,
so nothing outlives the tests.
"""

import atexit
import contextlib
import fcntl
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
import types
import warnings

_MOST_DESCRIPTORS = 200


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
    while arguments[0] == "-B":  # multiprocessing hands this flag on
        arguments = arguments[1:]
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


def take_over(descriptors, numbers):
    """Give each of the client's open files the number that it has there."""
    out_of_the_way = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def become_program(listener):
    """Returns the arguments for Python, in a process that has the client's files and environment."""
    connection = fork_for_next_client(listener)
    descriptors = socket.recv_fds(connection, 1, _MOST_DESCRIPTORS)[1]
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if program := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        supervise(program, connection)
    os.setsid()
    connection.close()
    take_over(descriptors, request["descriptors"])
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module=r"virtual_mdp\b")
    warnings.filterwarnings("default", "create_graph.py is deprecated")  # as in pyproject.toml
    return request["arguments"]


def exit_status_of(arguments):
    try:
        run_as_python_would(arguments)
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
            return 1
        return stop.code or 0
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def main(bare_python, bare_listener, listener, *libraries):
    status = None

    # Registered first, it runs last. It skips only taking the modules apart, which is a second's work.
    @atexit.register
    def exit_at_once():
        if status is not None:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    stream.flush()
            os._exit(status)

    gc.disable()
    from tests.support import speed  # only now, so that zarr's handlers for the exit run before ours

    for library in libraries:
        importlib.import_module(library)
    assert "virtual_mdp" not in sys.modules
    # Lightning starts further ranks with this, and multiprocessing its workers.
    sys.executable = bare_python
    multiprocessing.set_executable(bare_python)
    if os.fork():
        os.close(int(bare_listener))
        for module in speed.package_modules():
            importlib.import_module(module)
        speed.speed_up_zarr()
    else:
        os.close(int(listener))
        listener = bare_listener
        speed.keep_zarr_on_its_thread()
    speed.collect_garbage_rarely()
    gc.enable()
    status = exit_status_of(become_program(socket.socket(fileno=int(listener))))


if __name__ == "__main__":
    main(*sys.argv[1:])
