"""Writing a user's modules, whose names start with `user_`, and forgetting them again."""

import importlib
import os
import sys
from contextlib import contextmanager


@contextmanager
def user_modules(directory, monkeypatch):
    """Give a function that writes a module into `directory`, from where it can be imported."""
    monkeypatch.syspath_prepend(directory)
    # So that an import by the test itself goes unseen, as in a new process.
    monkeypatch.setattr("virtual_mdp._core.user_code.importing._watched", set())
    monkeypatch.setenv("VMDP_ALLOW_MODULES", "user_physics,user_notebook")

    def write_module(name, text):
        path = directory / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        # One mtime for all, as for edits within a second.
        os.utime(path, (1e9, 1e9))
        importlib.invalidate_caches()
        return path

    yield write_module
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def reload(name):
    importlib.reload(sys.modules[name])
