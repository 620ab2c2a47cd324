"""Errors hold their parts as fields, and print them as one message."""

import pickle

import pytest

from tests.support.data import view
from tests.support.tools import vmdp
from virtual_mdp import VirtualMDPError, open_dataset
from virtual_mdp._core.errors import ChangedError, ConfigError, in_file


def parts(error):
    return error.where, error.cause, error.remedy


@pytest.mark.parametrize(
    ("where", "remedy", "printed"),
    [
        ("a.yaml", "Mend it.", "a.yaml: x is wrong.\nMend it."),
        ("", "Mend it.", "x is wrong.\nMend it."),
        ("a.yaml", "", "a.yaml: x is wrong."),
        ("", "", "x is wrong."),
    ],
)
def test_the_printed_form(where, remedy, printed):
    error = VirtualMDPError("x is wrong.", remedy=remedy, where=where)
    assert (parts(error), str(error)) == ((where, "x is wrong.", remedy), printed)


def test_a_bad_config_gives_where_cause_and_remedy(weather, tmp_path):
    config = view(tmp_path / "view.yaml", weather, subsetting={"time": {"step": "PT4H"}})
    with pytest.raises(VirtualMDPError) as caught:
        open_dataset(config)
    where, cause, remedy = parts(caught.value)
    assert where == str(config)
    assert cause.startswith("subsetting.time.step is PT4H") and "\n" not in cause
    assert "multiple of PT3H" in remedy
    assert vmdp("info", config, status=2) == f"error: {where}: {cause}\n{remedy}\n"


def test_only_the_innermost_config_is_named():
    with pytest.raises(ConfigError) as caught, in_file("outer.yaml"), in_file("inner.yaml"):
        raise ConfigError("x is wrong.", "Mend it.", where="subsetting")
    assert parts(caught.value) == ("inner.yaml: subsetting", "x is wrong.", "Mend it.")


@pytest.mark.parametrize("kind", [VirtualMDPError, ConfigError, ChangedError])
def test_errors_come_back_whole_from_other_processes(kind):
    error = kind("x is wrong.", "Mend it.", where="subsetting").within("a.yaml")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), parts(copy), str(copy)) == (kind, parts(error), str(error))
