"""Claims, which tell running work from killed work where locks do not hold."""

import json
import os
import subprocess
import sys
import time

import pytest

from virtual_mdp._storage.disk import claims
from virtual_mdp._storage.disk.claims import claim, is_live

HOLD_A_CLAIM = """
import pathlib, sys
from virtual_mdp._storage.disk.claims import claim
with claim(pathlib.Path(sys.argv[1])):
    print("claimed", flush=True)
    sys.stdin.read()
"""


def make_older(path, minutes):
    then = time.time() - 60 * minutes
    os.utime(path, (then, then))


def edit_owner(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_a_claim_lasts_as_long_as_its_block(tmp_path):
    path = tmp_path / "claim"
    with pytest.raises(KeyError), claim(path) as held:
        assert held.is_held() and is_live(path)
        raise KeyError
    assert not path.exists() and not held.is_held() and not is_live(path)


def test_a_killed_owner_is_dead_at_once_but_only_to_its_own_machine(tmp_path):
    path = tmp_path / "claim"
    command = [sys.executable, "-c", HOLD_A_CLAIM, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"claimed\n"
        assert is_live(path)
        owner.kill()
        os.waitid(os.P_PID, owner.pid, os.WEXITED | os.WNOWAIT)  # leaves it a zombie
        assert not is_live(path)
    assert path.exists() and not is_live(path)

    edit_owner(path, machine=["another-node"])
    make_older(path, minutes=55)
    assert is_live(path)
    make_older(path, minutes=65)
    assert not is_live(path)


def test_a_reused_pid_is_not_the_owner(tmp_path):
    with claim(tmp_path / "claim") as held:
        edit_owner(held.path, started=-100)
        assert not is_live(held.path)


@pytest.mark.parametrize("content", [b"", b'{"machine": ["no', b"[]", b"{}", b"\xff\xfe\x00"])
def test_an_unreadable_claim_is_live_until_it_expires(tmp_path, content):
    path = tmp_path / "claim"
    path.write_bytes(content)
    assert is_live(path)
    make_older(path, minutes=65)
    assert not is_live(path)


def test_a_claim_is_kept_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "REFRESH_SECONDS", 0.01)
    with claim(tmp_path / "claim") as held:
        make_older(held.path, minutes=65)
        for _ in range(3000):
            if is_live(held.path):
                break
            time.sleep(0.01)
        assert is_live(held.path)
        held.path.unlink()
        assert not held.is_held()
