"""Configs as people write them, and the errors for those that cannot work."""

import os
import random
import re
import stat

import pytest
import yaml

from tests.support.data import assert_same, mdp_like, save, view
from tests.support.tools import unwarned, vmdp
from virtual_mdp import VirtualMDPError, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.*inherited statistics")
CLEAN = """\
base_dataset_path: base.zarr
subsetting:
  state_feature: [b]
  time: {start: 2020-01-01T06:00, end: 2020-01-01T18:00, step: PT6H}
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prévisions [v2] d'été")
    save(
        mdp_like(features=["a", "b", "no", "850", "0850", "1.10", "true", "1e3", "[red]x\x1b"]),
        directory / "base.zarr",
    )
    return directory


def opened(directory, text, name="view.yaml"):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(directory / name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("[b]", "b"),
        CLEAN.replace("[b]", "\n    - 'b'  # a comment"),
        f"---\nschema_version: 1\n{CLEAN}rename:\nextra:\n...\n",
        CLEAN.replace("base.zarr", "./base.zarr/"),
        CLEAN.replace("base.zarr", "~/base.zarr"),
        CLEAN.replace("base.zarr", "$DATA/base.zarr"),
        CLEAN.replace("base.zarr", "file://${DATA}/base.zarr"),
        CLEAN.replace("step: PT6H", "<<: {step: PT6H}"),
        *(
            CLEAN.replace("PT6H", step)
            for step in ("6h", "6H", "6 hours", "pt360m", "360min", "P0DT6H", "0.25d")
        ),
        *(
            CLEAN.replace("2020-01-01T06:00", start)
            for start in (
                "2020-01-01 06:00",
                "2020-01-01T06",
                "2020-01-01T06:00:00Z",
                "'2020-01-01 06:00:00.000'",
                "20200101T0600",
                "2020-01-01T08:00+02:00",
                "2020-01-01T00:30:00-0530",
                "2020-1-1 6:00 UTC",
                "2020/01/01 06:00",
            )
        ),
    ],
)
def test_other_spellings_give_the_same(directory, text, monkeypatch):
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("DATA", str(directory))
    expected = opened(directory, CLEAN)
    assert expected.time.dt.hour.values.tolist() == [6, 12, 18]
    assert_same(opened(directory, text, "other.yml"), expected)


def test_names_that_look_like_other_things(directory):
    found = opened(
        directory,
        "base_dataset_path: base.zarr\nsubsetting: {state_feature: [no, 0850, 850, 1.10, true, 1e3]}\n"
        "rename: {state_feature: {850: 500, no: yes}}",
    )
    assert found.state_feature.values.tolist() == ["yes", "0850", "500", "1.10", "true", "1e3"]
    assert found.state.values[0, 0].tolist() == [2, 4, 3, 5, 6, 7]


def test_odd_names_stay_text_in_output_and_generated_yaml(directory):
    vmdp("init", directory / "base.zarr", "-o", directory / "made.yaml")
    assert_same(open_dataset(directory / "made.yaml"), open_dataset(directory / "base.zarr"))
    assert "[red]x\\x1b" in vmdp("info", directory / "made.yaml")


LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
BAD = [
    (CLEAN.replace("subsetting", "subseting"), ["subseting is an unknown key", "Did you mean 'subsetting'"]),
    (
        CLEAN.replace("state_feature", "state_features"),
        ["subsetting.state_features", "Did you mean 'state_feature'"],
    ),
    (CLEAN.replace("[b]", "[8500]"), ["subsetting.state_feature", "'8500' matches nothing", "Did you mean"]),
    (CLEAN.replace("[b]", "[]"), ["subsetting.state_feature selects nothing"]),
    (CLEAN.replace("[b]", ""), ["subsetting.state_feature is empty"]),
    (CLEAN.replace("[b]", "a, b"), ["Put a list in brackets"]),
    (CLEAN.replace("[b]", "[*0]"), ["line 3", 'quote it: "*0"']),
    (CLEAN.replace("2020-01-01T", "2021-01-01T"), ["subsetting.time selects nothing", "2020-01-01T21:00"]),
    (CLEAN.replace("T06:00", "T21:00"), ["after its end"]),
    (CLEAN.replace("PT6H", "PT4H"), ["subsetting.time.step is PT4H", "multiple of PT3H"]),
    (CLEAN.replace("PT6H", "P1M"), ["subsetting.time.step", "not a duration"]),
    (CLEAN.replace("PT6H", "6"), ["subsetting.time.step", "PT6H"]),
    (CLEAN.replace("step:", "stpe:"), ["subsetting.time.stpe", "Did you mean 'step'"]),
    (CLEAN.replace("2020-01-01T06:00", "01/02/2020"), ["subsetting.time.start", "ambiguous"]),
    (CLEAN.replace("2020-01-01T06:00", "2020-02-30"), ["subsetting.time.start", "does not exist"]),
    (CLEAN.replace("base.zarr", "gone.zarr"), ["base_dataset_path", "gone.zarr", "Correct the path"]),
    (CLEAN.replace("base.zarr", "$NOT_SET/base.zarr"), ["base_dataset_path", "NOT_SET"]),
    ("base_datastore_config_path: gone.yaml", ["base_datastore_config_path", "gone.yaml", "does not exist"]),
    ("base_datastore_config_path: bad.yaml", ["cycle"]),
    ("base_datastore_config_path: base.zarr", ["use `base_dataset_path`"]),
    ("subsetting: {}", ["must name one base"]),
    (CLEAN + "subsetting: {}\n", ["line 5", "'subsetting' is a duplicate"]),
    (CLEAN.replace("  time", "\ttime"), ["line 4", "tab"]),
    (CLEAN + "  x: {start: 1e9}\n", ["subsetting.x selects nothing"]),
    (CLEAN + "  x: {stride: 0}\n", ["subsetting.x.stride"]),
    (CLEAN + "  x: [0]\n  area: {north: 51, south: 50, west: 10.2, east: 11}\n", ["no grid point in common"]),
    (CLEAN + "  area: {north: 51}\n", ["subsetting.area needs all four"]),
    (CLEAN + "  mask: {feature: state.a, min: 1}\n", ["not static"]),
    (CLEAN + "rename: {state_feature: {a: z}}\n", ["rename.state_feature", "not among the features kept"]),
    (CLEAN + "statistics: recompte\n", ["Did you mean 'recompute'"]),
    (CLEAN + "missing_chunks: nan\n", ["missing_chunks", "'error' or 'fill'"]),
    (CLEAN + "schema_version: 2\n", ["Upgrade virtual-mdp"]),
    (CLEAN + "base_fingerprint: v1-0\n", ["base_fingerprint is v1-0", "set `base_fingerprint: v1-"]),
    (
        CLEAN + "splitting: {splits: {train: {start: 2020, ned: 2021}}}\n",
        ["splitting.splits.train.ned", "Did you mean 'end'"],
    ),
    (
        CLEAN + "splitting: {splits: {train: {start: 1999, end: 2000}}}\n",
        ["splitting.splits.train selects nothing"],
    ),
    (CLEAN + "extra: !!python/object/apply:os.getcwd []\n", ["holds only data"]),
    ("", ["is empty"]),
    (CLEAN.replace(": base", ":\xa0base"), ["no-break space"]),
    (f"```yaml\n{CLEAN}```", ["Markdown"]),
    (CLEAN.encode() + b"# \xe9t\xe9", ["Save it as UTF-8"]),
    (b"\x89HDF\r\n\x1a\n\xff", ["is a NetCDF file", "vmdp init FILE"]),
    (b"\x1f\x8b\x08\0\xff", ["is a binary file"]),
    (b"CDF\x01\0\0\0\0", ["is a NetCDF file"]),
    (b"GRIB\0\0\0\x02\xff", ["is a GRIB file"]),
    (b"PK\x03\x04" + bytes(26) + b"last/data.pkl", ["is a checkpoint", "--load"]),
    (LAUGHS, ["limit of 1,000,000 values"]),
    (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 20_000}]", ["32 MiB of text", "line 2"]),
    (f"a: &a {{k: {'x' * 2**20}}}\nb: [{'{<<: *a}, ' * 20_000}]", ["MiB of text", "line 2"]),
    (f"a: &a {'x' * 2**20}\nb: &b [{'{*a : 1}, ' * 20}]\nc: [*b, *b]", ["of text", "line 3"]),
    ("a: " + "[" * 100_000, ["limit of 50"]),
    ("#" * 9 * 2**20, ["8 MiB"]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "expected"), BAD, ids=[expected[0] for _, expected in BAD])
def test_errors_name_the_file_the_key_and_the_fix(directory, text, expected):
    path = directory / "bad.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    message = vmdp("info", path, status=2)
    assert all(part in message for part in [str(path), *expected]), message


def test_special_files_are_not_configs(tmp_path):
    os.mkfifo(tmp_path / "pipe.yaml")
    os.mknod(tmp_path / "socket.yaml", stat.S_IFSOCK | 0o600)
    for path, kind in (
        (tmp_path / "pipe.yaml", "a pipe"),
        (view(tmp_path / "view.yaml", "pipe.yaml"), "a pipe"),
        (tmp_path / "socket.yaml", "a socket"),
        (os.devnull, "a device"),
    ):
        with pytest.raises(VirtualMDPError, match=f"is {kind}, not a regular file"):
            open_dataset(path)


def test_chain_depth_is_limited(directory, tmp_path):
    base = directory / "base.zarr"
    for number in range(33):
        base = view(tmp_path / f"{number}.yaml", base)
    assert open_dataset(tmp_path / "31.yaml").sizes["time"] == 8
    with pytest.raises(VirtualMDPError, match="limit of 32"):
        open_dataset(base)


EVERY_KEY = """\
base_dataset_path: base.zarr
storage_options: {anon: true}
concat: []
derived_features:
  z: {category: state, function: virtual_mdp.functions.rescale,
      inputs: {x: state.a}, kwargs: {scale: 2}, attrs: {units: K}}
subsetting:
  state_feature: [a, "b*"]
  time: {start: 2020, end: 2020-01-01T18:00, step: PT6H}
  x: {start: -1.0e+6, end: 2000, stride: 2}
  y: [0, 1000]
  area: {north: 58, west: 7, south: 44, east: 13}
rename: {state_feature: {a: a}}
splitting: {dim: time, splits: {train: {start: 2020, end: 2020}}}
statistics: {from: base.zarr}
n_boundary_points: 1
extra: {k: &k [1], l: *k}
"""


@pytest.mark.slow
def test_fuzzed_configs_open_or_give_our_error(directory):
    chance = random.Random(3)
    pieces = re.findall(r"[\w.+-]+(?::\d\d)?|.|\n", EVERY_KEY)
    words = [at for at, piece in enumerate(pieces) if piece[0].isalnum()]
    odd = [
        "[]",
        "{}",
        "~",
        "[[1]]",
        "{a: b}",
        "-1",
        "0",
        "1e999",
        ".nan",
        "true",
        "''",
        "é",
        "9" * 400,
        "0000",
        "*k",
        "\0",
        "\t",
        "[",
        ":",
        '"\\0"',
        "9999-12",
    ]
    assert opened(directory, EVERY_KEY).sizes["grid_index"] == 4
    refused = 0
    for _ in range(500):
        mutated = list(pieces)
        for _ in range(chance.randint(1, 2)):
            mutated[chance.choice(words)] = chance.choice([*odd, pieces[chance.choice(words)]])
        try:
            with unwarned():
                opened(directory, "".join(mutated), "fuzzed.yaml").load()
        except VirtualMDPError:
            refused += 1
    assert 250 < refused < 500


def test_opening_reads_a_config_once(directory, monkeypatch):
    texts, load_all = [], yaml.load_all
    monkeypatch.setattr(yaml, "load_all", lambda text, loader: texts.append(text) or load_all(text, loader))
    opened(directory, CLEAN)
    assert texts.count(CLEAN.encode()) == 1
