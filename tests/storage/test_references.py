"""Kerchunk references with templates, generated entries and separate protocols."""

import json

import fsspec
import pytest
from kerchunk.df import refs_to_dataframe

from tests.support.data import gridded
from tests.support.direct import direct
from tests.support.netcdf import assert_holds, config_of
from tests.support.server import serve
from virtual_mdp import VirtualMDPError
from virtual_mdp._storage.stores.store_kinds import open_store

pytestmark = pytest.mark.slow

SOURCE = gridded().drop_vars(["lat", "lon"])
FIELD_BYTES = SOURCE.t[0].nbytes


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """It has a dataset, and the dataset's fields end to end in one file."""
    root = tmp_path_factory.mktemp("referenced")
    encoding = {"t": {"chunks": (1, 4, 5), "compressors": None}}
    SOURCE.to_zarr(root / "a.zarr", zarr_format=2, consolidated=False, encoding=encoding)
    (root / "fields").write_bytes(SOURCE.t.values.tobytes())
    return root


def references(root, prefix, with_fields=True):
    keys = (str(path.relative_to(root / "a.zarr")) for path in (root / "a.zarr").rglob("*") if path.is_file())
    return {
        key: (root / "a.zarr" / key).read_text() if ".z" in key else [f"{prefix}/a.zarr/{key}"]
        for key in keys
        if with_fields or not key.endswith(".0.0")
    }


def write(directory, **document):
    (directory / "index.json").write_text(json.dumps({"version": 1, **document}))
    return directory / "index.json"


def test_generated_references_give_the_values(root, tmp_path):
    entry = {"key": "t/{{ i }}.0.0", "url": "{{ u }}/fields", "dimensions": {"i": {"stop": 4}}}
    entry |= {"offset": f"{{{{ i * {FIELD_BYTES} }}}}", "length": FIELD_BYTES}
    refs = references(root, "{{ u }}", with_fields=False)
    index = write(tmp_path, templates={"u": str(root)}, gen=[entry], refs=refs)
    assert_holds(direct(config_of(tmp_path, index)), SOURCE.t.values)
    assert open_store(str(index), {}).generates_references
    assert not open_store(str(write(tmp_path, refs=refs)), {}).generates_references


@pytest.mark.parametrize(
    "url",
    [
        "{{u}}/{{ i }}{{j}}",
        "{{ f(c=j) }}/{{ (i + 1) * 2 ** 3 // 3 % 5 }}",
        "{{ u }}/{{ '%03d_%s' % (i, j) }}{{ '%02d' | format(i) }}",
        "{{ u ~ '/' ~ '{:04d}{name}'.format(i, name=j) }}{{ (i | string).zfill(3) }}",
        "/{% if i > 2 %}late{% else %}early{% endif %}/{{ ['a', 'b'][i % 2] + j.upper() }}",
    ],
)
def test_expressions_mean_what_they_do_to_fsspec(tmp_path, url):
    entry = {"key": "{{ j }}/{{ i }}", "url": url, "offset": "{{ i * 8 }}", "length": "8"}
    entry["dimensions"] = {"i": {"start": 1, "stop": 8, "step": 3}, "j": ["p", "q"]}
    index = write(tmp_path, templates={"u": "/data", "f": "/other/{{ c }}"}, gen=[entry])
    expected = fsspec.filesystem("reference", fo=str(index), simple_templates=False, skip_instance_cache=True)
    store = open_store(str(index), {})
    assert len(expected.references) == 6
    for key, reference in expected.references.items():
        assert [(blob := store.blob(key)).name, blob.offset, blob.length] == reference


def test_templates_may_have_any_name_and_be_overridden(tmp_path):
    index = write(tmp_path, templates={"if": "/a", "u": "/b"}, refs={"one": ["{{if}}/1"], "two": ["{{u}}/2"]})
    store = open_store(str(index), {"template_overrides": {"u": "/c"}})
    assert [store.blob(key).name for key in ("one", "two")] == ["/a/1", "/c/2"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dimensions": {"i": {"stop": 10**6}, "j": {"stop": 10**6}}}, "above the limit"),
        ({"url": "{{ 9 ** (9 ** 9) }}"}, "above the limit"),
        ({"url": "{{ ((9 ** 30) ** 99) ** 99 }}"}, "above the limit"),
        ({"url": "{{ 'a' * 10 ** 11 }}"}, "above the limit"),
        ({"url": "{{ '%099999999999d' % i }}"}, "above the limit"),
        ({"url": "{{ '{:099999999999d}'.format(i) }}"}, "above the limit"),
        ({"url": "{{ 'a'.zfill(10 ** 11) }}"}, "above the limit"),
        ({"url": "{{ [i] * 10 ** 11 }}"}, "other than a text or a number"),
        ({"url": "{{ f(g=f) }}"}, "other than a text or a number"),
        ({"url": "{% for a in 'abc' %}{{ a }}{% endfor %}"}, "only expressions"),
        ({"url": "{{ i.__class__ }}"}, "unsafe"),
        ({"url": "{{ '{0.__class__}'.format(i) }}"}, "unsafe"),
        ({"url": "{{ unknown }}/a"}, "'unknown' is undefined"),
        ({"offset": "0"}, "both `offset` and `length`"),
    ],
)
def test_faulty_and_runaway_expressions_are_refused(tmp_path, changes, cause):
    entry = {"key": "t/{{ i }}", "url": "/a", "dimensions": {"i": [1]}, **changes}
    index = write(tmp_path, templates={"f": "{{ g(g=g) }}"}, gen=[entry])
    with pytest.raises(VirtualMDPError, match=rf"index\.json does not hold .*{cause}"):
        open_store(str(index), {}).blob("t/1")


@pytest.mark.parametrize("name", ["index.parquet", "on the server"])
def test_references_that_leave_out_their_protocol(root, tmp_path, name):
    with serve(root) as server:
        host, options = server.url.removeprefix("http://"), {"remote_protocol": "http"}
        index = write(root if name == "on the server" else tmp_path, refs=references(root, host))
        if name == "index.parquet":
            refs_to_dataframe(json.loads(index.read_text()), str(tmp_path / name))
        elif name == "on the server":
            name, options = "reference://", {**options, "fo": f"{host}/index.json", "target_protocol": "http"}
        assert_holds(direct(config_of(tmp_path, name, storage_options=options)), SOURCE.t.values)
        assert server.sent("a.zarr/t/")
