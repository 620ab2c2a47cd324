"""`coarsen`, `regrid` and `cutout`, beyond what the random chains try."""

import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import griddata

from tests.support.data import mdp_like, save, view
from tests.support.grids import nearest_by_haversine, noisy, on_lat_lon, on_points
from tests.support.tools import snapshot, unwarned, vmdp, watch_reads
from virtual_mdp import VirtualMDPError, build, open_dataset
from virtual_mdp._geometry import locating

GLOBE = np.arange(0, 360, 5), np.arange(90, -91, -5)


@pytest.fixture(scope="module")
def globe(tmp_path_factory):
    dataset = noisy(on_lat_lon(*GLOBE))
    return save(
        dataset, tmp_path_factory.mktemp("globe") / "globe.zarr", chunks={"grid_index": 37 * 6}
    ), dataset


def opened(directory, base, **keys):
    with unwarned():
        return open_dataset(view(directory / "view.yaml", base, **keys))


def saved(directory, name, dataset):
    return str(save(dataset, directory / f"{name}.zarr"))


def cropping(interior, margin, with_interior=False):
    keys = {"margin_width_degrees": margin, "include_interior_points": with_interior}
    return {"interior_dataset_config_path": str(interior), **keys}


def tilted(longitude, latitude, columns=9, rows=7, step=2.0):
    """A limited area whose rows and columns follow neither parallels nor meridians."""
    x, y = (mesh.ravel() * step for mesh in np.meshgrid(np.arange(columns), np.arange(rows), indexing="ij"))
    return (longitude + x + 0.23 * y + 0.01 * y**2) % 360, latitude + y - 0.17 * x


def test_coarsening_across_the_seam_of_a_mask_and_of_integers(tmp_path):
    dataset = on_lat_lon([170, 175, -180, -175, -170, -165], [0, 10], dtype="i2")
    base = saved(tmp_path, "base", dataset)
    found = opened(tmp_path, base, coarsen={"longitude": 3})
    assert (found.longitude.values.tolist(), found.state.dtype) == ([175, 175, -170, -170], "f4")
    np.testing.assert_array_equal(
        found.state, dataset.state.values.reshape(4, 2, 3, 2, 2).mean(2).reshape(4, 4, 2)
    )
    masked = opened(tmp_path, base, coarsen={"longitude": 3}, subsetting={"grid_index": {"drop": 2}})
    np.testing.assert_array_equal(masked.state, found.state[:, 1:])


def test_regridding_a_global_field_reads_only_what_a_crop_needs(globe, tmp_path):
    path, dataset = globe
    target = on_lat_lon(np.arange(-178.3, 180, 7), np.arange(-88, 90, 11))
    regridded = view(
        tmp_path / "regridded.yaml",
        path,
        regrid={"to": saved(tmp_path, "target", target), "method": "linear"},
    )
    crop = opened(
        tmp_path, regridded, subsetting={"area": {"north": 60, "south": 40, "west": -12, "east": 12}}
    )
    with watch_reads() as reads:
        found = crop.state[2].values
    assert reads.data_chunks == {f"{path}/state/c/2/0/{tile}" for tile in (0, 11)}
    assert len(reads.decodes) == 2
    assert "all 8 chunks" in vmdp("verify", tmp_path / "view.yaml")
    gridded = dataset.state[2].astype("f8").set_index(grid_index=["longitude", "latitude"]).unstack()
    wrapped = xr.concat([gridded, gridded.isel(longitude=[0]).assign_coords(longitude=[360])], "longitude")
    expected = wrapped.interp(longitude=crop.longitude.variable % 360, latitude=crop.latitude.variable)
    np.testing.assert_allclose(found, expected.T, rtol=1e-6)


def test_triangles_are_scipys_and_the_nearest_point_is_on_the_sphere(tmp_path):
    random = np.random.default_rng(0)
    longitudes, latitudes = random.uniform(-15, 15, 500), random.uniform(55, 70, 500)
    dataset = noisy(on_points(longitudes % 360, latitudes), nan_share=0.01)
    target = noisy(mdp_like(2, 6, 5)).drop_vars(["lat", "lon"])
    target = target.assign_coords(longitude=target.x / 300 - 8, latitude=58 + target.y / 500 + target.x / 9e3)
    base, to = saved(tmp_path, "base", dataset), saved(tmp_path, "target", target)
    found = opened(tmp_path, base, regrid={"to": to, "method": "linear"})
    by_point = dataset.state.values.transpose(1, 0, 2).astype("f8")
    expected = griddata((longitudes, latitudes), by_point, (target.longitude, target.latitude))
    np.testing.assert_allclose(found.state, expected.transpose(1, 0, 2), rtol=1e-6)

    nearest = view(
        tmp_path / "nearest.yaml", base, regrid={"to": to}, rename={"state_feature": {"a": "A", "b": "B"}}
    )
    joined = opened(tmp_path, to, join=str(nearest), align="intersect", subsetting={"x": {"start": 0}})
    np.testing.assert_array_equal(
        joined.state[..., 5:], dataset.state[:2, nearest_by_haversine(dataset, target)]
    )


def test_triangles_cover_an_unstructured_globe_with_its_poles(tmp_path):
    heights = np.linspace(-1, 1, 4000)
    longitudes, latitudes = np.arange(4000) * 137.508 % 360, np.degrees(np.arcsin(heights))

    def field(longitudes, latitudes):
        return np.cos(np.radians(latitudes)) * np.cos(np.radians(longitudes - 40)) + np.sin(
            np.radians(latitudes)
        )

    values = field(longitudes, latitudes)[None, :, None].astype("f4")
    base = saved(
        tmp_path, "base", on_points(longitudes, latitudes, times=2, features="a", values=values.repeat(2, 0))
    )
    found = opened(
        tmp_path, base, regrid={"to": saved(tmp_path, "to", on_lat_lon(*GLOBE)), "method": "linear"}
    )
    np.testing.assert_allclose(found.state[0, :, 0], field(found.longitude, found.latitude), atol=3e-3)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_regridding_to_the_same_points_keeps_the_bits(tmp_path, method):
    dataset = noisy(on_points(*tilted(350, 40)), nan_share=0.1)
    rounded = dataset.assign_coords(longitude=dataset.longitude.astype("f4") - 360)
    keys = {"to": saved(tmp_path, "to", rounded), "method": method}
    np.testing.assert_array_equal(
        opened(tmp_path, saved(tmp_path, "base", dataset), regrid=keys).state, dataset.state
    )


def test_a_coarse_grid_goes_back_to_the_fine_one_by_nearest_points(tmp_path):
    base = saved(tmp_path, "base", noisy(mdp_like(2, 8, 6)))
    found = opened(tmp_path, base, coarsen={"x": 2, "y": 2}, regrid={"to": base})
    coarse = opened(tmp_path, base, coarsen={"x": 2, "y": 2}).state.values.reshape(2, 4, 3, 5)
    np.testing.assert_array_equal(found.state, coarse.repeat(2, 1).repeat(2, 2).reshape(2, 48, 5))


def test_a_cutout_follows_the_outline_and_keeps_the_bases_statistics(tmp_path):
    from matplotlib.path import Path

    longitudes, latitudes = tilted(340.4, 40.3, 40, 30, 0.8)
    inner = on_points(longitudes, latitudes, features="ba")
    outer = noisy(on_lat_lon(*GLOBE, times=9, features="abc", start="2019-12-31T21:00"))
    config = view(
        tmp_path / "view.yaml", saved(tmp_path, "inner", inner), cutout=saved(tmp_path, "outer", outer)
    )
    found = open_dataset(config)
    assert "they are of the inner grid" in vmdp("info", config)
    mesh = np.stack([(longitudes + 180) % 360, latitudes], -1).reshape(40, 30, 2)
    outline = Path(np.concatenate([mesh[0], mesh[:, -1], mesh[-1, ::-1], mesh[::-1, 0]]))
    is_outside = ~outline.contains_points(np.stack([(outer.longitude + 180) % 360, outer.latitude], -1))
    assert 20 < np.count_nonzero(~is_outside) < 40
    expected = outer.state[1:5, is_outside].sel(state_feature=["b", "a"])
    np.testing.assert_array_equal(found.state, np.concatenate([inner.state, expected], 1))
    np.testing.assert_array_equal(found.is_outer, found.grid_index >= 1200)
    np.testing.assert_array_equal(found.state__train__std, inner.state__train__std)


@pytest.mark.usefixtures("as_if_large")
def test_a_build_keeps_the_geometry_and_reads_no_data(globe, tmp_path, monkeypatch):
    to = saved(tmp_path, "to", on_points(*tilted(350, 40)))
    config = view(tmp_path / "view.yaml", globe[0], regrid={"to": to, "method": "linear"})
    before = snapshot(tmp_path)
    expected = open_dataset(config).state.values
    assert snapshot(tmp_path) == before
    with watch_reads() as reads:
        assert "Its geometry is kept" in vmdp("build", config)
    assert not reads.data_chunks
    (file,) = (tmp_path / "view.vmdp").glob("geometry-*")
    with monkeypatch.context() as patch:
        patch.setattr(locating, "corners", None)
        np.testing.assert_array_equal(open_dataset(config).state, expected)
    file.write_bytes(file.read_bytes()[:-40])
    np.testing.assert_array_equal(open_dataset(config).state, expected)
    # Another target at the same path gets geometry of its own, which takes the place of the old.
    saved(tmp_path, "to", on_points(*tilted(20, 40)))
    assert not np.array_equal(open_dataset(config).state, expected)
    build(config)
    assert len(list((tmp_path / "view.vmdp").glob("geometry-*"))) == 1
    assert not file.exists()


@pytest.fixture(scope="module")
def misfits(tmp_path_factory):
    directory = tmp_path_factory.mktemp("misfits")
    lam = on_lat_lon([0, 2, 4, 6], [50, 52, 54])
    wide = [-10, 0, 10, 20], [40, 50, 60]
    datasets = {
        "lam": lam,
        "wide": on_lat_lon(*wide),
        "cells": on_points(*tilted(0, 50)),
        "nowhere": mdp_like().drop_vars(["lat", "lon"]),
        "only_a": on_lat_lon(*wide, features="a"),
        "short": on_lat_lon(*wide, times=3),
        "celsius": on_lat_lon(*wide).assign_coords(state_feature_units=("state_feature", ["C", "K"])),
        "line": on_lat_lon([3], [50, 51, 52]),
        "globe": on_lat_lon(np.arange(0, 360, 2), np.arange(-20, 80, 2)),
    }
    for name, dataset in datasets.items():
        saved(directory, name, dataset)
    view(directory / "ring.yaml", "globe.zarr", domain_cropping=cropping("wide.zarr", 5))
    (directory / "source.nc").write_bytes(b"CDF")
    view(directory / "back.yaml", "view.yaml")
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "keys", "message"),
    [
        (
            "lam",
            {"coarsen": {"latitude": 4}},
            "coarsen.latitude is 4, but the grid has only 3 .*\nUse at most 3",
        ),
        ("lam", {"coarsen": {"latitude": 1.5}}, "coarsen.latitude is 1.5.\nIt takes the number of points"),
        ("lam", {"coarsen": {"x": 2}}, "coarsen.x is not an axis.*\nChoose from: longitude, latitude"),
        ("lam", {"coarsen": 2}, r"coarsen is not a mapping.\n.*\{x: 2, y: 2\}"),
        ("lam", {"regrid": "wide.zarr"}, "regrid has .*\nIt takes a mapping, with the keys to, method"),
        ("lam", {"regrid": {"to": "source.nc"}}, "regrid.to is .*source.nc, which is a source file"),
        ("lam", {"cutout": ["wide.zarr"]}, "cutout has a value of the wrong kind"),
        ("lam", {"coarsen": {"time": 2}}, "use a `window`"),
        ("cells", {"coarsen": {"x": 2}}, "coarsen cannot be used.*unstructured.*\nUse `regrid`"),
        ("cells", {"subsetting": {"trim_edge": 1}}, "trim_edge cannot be used.*unstructured"),
        (
            "lam",
            {"regrid": {"to": "wide.zarr"}},
            "regrid.to: 11 of the 12 points .* outside .* latitude 40, longitude -10",
        ),
        ("lam", {"regrid": {"to": "wide.zarr", "method": "linear"}}, "regrid.to: 11 of the 12"),
        ("cells", {"regrid": {"to": "wide.zarr", "method": "linear"}}, "regrid.to: 9 of the 12"),
        ("ring.yaml", {"regrid": {"to": "lam.zarr"}}, "regrid.to: 12 of the 12"),
        ("ring.yaml", {"regrid": {"to": "lam.zarr", "method": "linear"}}, "regrid.to: 12 of the 12"),
        (
            "wide",
            {"regrid": {"to": "lam.zarr", "method": "cubic"}},
            "regrid.method .*\nIt takes 'nearest', 'linear' or 'conservative'",
        ),
        ("wide", {"regrid": {"to": "nowhere.zarr"}}, "regrid.to needs latitudes and longitudes"),
        (
            "wide",
            {"regrid": {"to": "back.yaml"}},
            "cycle.*\nPoint regrid.to in view.yaml or base_datastore_config_path in back.yaml",
        ),
        ("lam", {"cutout": "view.yaml"}, "cycle.*\nPoint cutout in view.yaml"),
        ("lam", {"cutout": "only_a.zarr"}, "cutout must have the base's features.* lacks state.b"),
        ("lam", {"cutout": "celsius.zarr"}, "cutout has state.a in units of 'C'"),
        ("lam", {"cutout": "short.zarr"}, "cutout must have the base's time labels.*first 2020-01-01T09:00"),
        ("wide", {"cutout": "lam.zarr"}, "cutout adds nothing"),
        ("wide", {"domain_cropping": cropping("line.zarr", 3)}, "domain_cropping .* lie on one line"),
        ("lam", {"domain_cropping": cropping("globe.zarr", 3)}, "do not fit into a hemisphere"),
        ("wide", {"domain_cropping": cropping("lam.zarr", 0)}, "domain_cropping keeps no grid point"),
        ("wide", {"domain_cropping": cropping("lam.zarr", -1)}, "domain_cropping.margin_width_degrees"),
    ],
)
def test_mistakes_are_named(misfits, base, keys, message):
    with pytest.raises(VirtualMDPError, match=rf"view\.yaml: (?s:.*){message}"):
        opened(misfits, base if "." in base else f"{base}.zarr", **keys)


@pytest.mark.parametrize(
    ("kept", "firsts"),
    [
        ([0, 1, 2, 7, 8, 9, 10, 11], [0, 7, 9]),
        ([0, 1, 8, 9, 10, 11], [0, 8, 10]),
        ([0, 2, 3, 5, 7, 9, 10], [2, 9]),
    ],
)
def test_no_block_spans_columns_that_were_left_out(tmp_path, kept, firsts):
    dataset = noisy(on_lat_lon(range(12), [0, 1]))
    keys = {"subsetting": {"longitude": kept}, "coarsen": {"longitude": 2}}
    found = open_dataset(view(tmp_path / "view.yaml", saved(tmp_path, "base", dataset), **keys))
    assert found.longitude.values[::2].tolist() == [first + 0.5 for first in firsts]
    by_column = dataset.state.values.reshape(4, 12, 2, 2)
    expected = (by_column[:, firsts] + by_column[:, np.add(firsts, 1)]) / 2
    np.testing.assert_allclose(found.state, expected.reshape(4, -1, 2), rtol=1e-6)


def test_a_cutout_is_one_domain_for_the_next_and_for_regridding(tmp_path):
    def plane(longitudes, latitudes):
        dataset = noisy(on_lat_lon(longitudes, latitudes, times=2, features="a"))
        return dataset.assign(
            state=(0 * dataset.state + dataset.longitude + 2 * dataset.latitude).astype("f4")
        )

    inner = saved(tmp_path, "inner", plane(np.arange(10, 16, 0.1), np.arange(50, 55, 0.1)))
    middle = saved(tmp_path, "middle", plane(np.arange(0.2, 30), np.arange(40.2, 70)))
    outer = plane(np.arange(-30.1, 60, 4), np.arange(20.1, 85, 4))
    nested = view(tmp_path / "nested.yaml", inner, cutout=middle)
    twice = opened(tmp_path, nested, cutout=saved(tmp_path, "outer", outer))
    is_inside = (abs(outer.longitude - 14.7) < 14.5) & (abs(outer.latitude - 54.7) < 14.5)
    np.testing.assert_array_equal(twice.state[:, twice.is_outer.values], outer.state[:, ~is_inside.values])
    target = plane(np.arange(5.03, 20, 0.37), np.arange(45.03, 60, 0.37))
    for method, tolerance in (("linear", 1e-4), ("nearest", 2)):
        found = opened(tmp_path, nested, regrid={"to": saved(tmp_path, "to", target), "method": method})
        np.testing.assert_allclose(found.state, target.state, rtol=0, atol=tolerance)


def test_a_cutout_puts_no_boundary_where_a_mask_took_points_out(tmp_path):
    inner = saved(tmp_path, "inner", noisy(on_lat_lon(range(12), range(10))))
    outer = saved(tmp_path, "outer", noisy(on_lat_lon(np.arange(-2.5, 14), np.arange(-2.5, 12))))
    found = opened(tmp_path, inner, subsetting={"grid_index": {"drop": [54, 55, 64]}}, cutout=outer)
    assert np.count_nonzero(found.is_outer) == 17 * 15 - 11 * 9


def test_long_narrow_cells_cover_their_area(tmp_path):
    x, y = (mesh.ravel() for mesh in np.meshgrid(np.arange(150) * 0.03, np.arange(8) * 0.6, indexing="ij"))
    base = noisy(on_points(x + 0.05 * y, 10 + y + 0.05 * x, features="a"))
    base = base.assign(state=(0 * base.state + base.latitude).astype("f4"))
    to = saved(tmp_path, "to", on_lat_lon(np.arange(0.5, 4, 0.31), np.arange(10.4, 14, 0.13)))
    found = opened(tmp_path, saved(tmp_path, "base", base), regrid={"to": to, "method": "linear"})
    np.testing.assert_allclose(found.state[0, :, 0], found.latitude, rtol=1e-6)


def test_a_target_in_radians_can_be_joined_and_its_grid_needs_no_build(globe, tmp_path):
    cells = noisy(on_points(*np.radians(tilted(10, 40)), features="c"))
    cells.longitude.attrs["units"] = cells.latitude.attrs["units"] = "radian"
    to = saved(tmp_path, "to", cells)
    unbuilt = view(tmp_path / "unbuilt.yaml", to, statistics="recompute")
    regridded = view(tmp_path / "regridded.yaml", globe[0], regrid={"to": str(unbuilt)})
    build(regridded)
    assert not (tmp_path / "unbuilt.vmdp").exists()
    assert opened(tmp_path, to, join=str(regridded)).state_feature.values.tolist() == ["c", "a", "b"]


def test_a_cutout_may_keep_only_the_times_that_both_have(tmp_path):
    inner = on_lat_lon(range(6), range(5), times=12)
    inner.splits[:] = [
        ["2020-01-01T00:00", "2020-01-01T21:00"],
        *[["2020-01-02T00:00", "2020-01-02T09:00"]] * 2,
    ]
    outer = noisy(on_lat_lon(np.arange(-2.5, 9), np.arange(-2.5, 8), 9, step="6h", start="2020-01-01T06:00"))
    base, keys = saved(tmp_path, "inner", inner), {"cutout": saved(tmp_path, "outer", outer)}
    with pytest.raises(VirtualMDPError, match="`align: intersect`"):
        opened(tmp_path, base, **keys)
    config = view(tmp_path / "view.yaml", base, **keys, align="intersect")
    assert "state__train__diff_std" not in open_dataset(config)
    build(config)
    found = open_dataset(config)
    np.testing.assert_array_equal(found.state[:, :30], inner.state[2::2])
    is_outside = (abs(outer.longitude - 2.5) > 2.5) | (abs(outer.latitude - 2) > 2)
    np.testing.assert_array_equal(found.state[:, 30:], outer.state[:5, is_outside.values])
    assert found.splits.values[:2].tolist() == [
        ["2020-01-01T06:00", "2020-01-01T18:00"],
        ["2020-01-02T00:00", "2020-01-02T06:00"],
    ]
    expected = found.state[:3].astype("f8").diff("time", 2).std(["time", "grid_index"])
    np.testing.assert_allclose(found.state__train__diff_std, expected, rtol=1e-6)
