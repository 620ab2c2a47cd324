"""The forked programs that other tests rely on behave like new interpreters."""

import subprocess

import pytest

from tests.support.forked import forked_python, programs
from tests.support.tools import run


@pytest.mark.slow
def test_a_program_has_its_own_arguments_directory_environment_and_status(tmp_path):
    code = "import os, sys; print(sys.argv[1], os.getcwd(), os.environ['WORD'], 'virtual_mdp' in sys.modules)"
    printed = forked_python(f"{code}; sys.exit(7)", "first", cwd=tmp_path, env={"WORD": "rain"}, status=7)
    assert printed == f"first {tmp_path} rain True\n"
    assert "KeyError: 'WORD'" in forked_python(code, "second", status=1)
    assert run(programs().bare_python, "-c", code, "third", env={"WORD": "sun"}).endswith("sun False\n")


@pytest.mark.slow
def test_a_program_ends_with_its_client():
    command = [programs().python, "-c", "import time; print('started', flush=True); time.sleep(100)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"started\n"
        client.kill()
        # The pipe stays open for as long as the program lives.
        assert client.communicate(timeout=60)[0] == b""
