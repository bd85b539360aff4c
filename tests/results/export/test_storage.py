import datetime
import decimal
import enum
import fractions
import json
import subprocess
import sys
import uuid
import zlib
import zoneinfo
from importlib import metadata
from pathlib import Path

import h5py
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray

import quincunx as qx
from quincunx.results.export import netcdf, storage
from quincunx.results.export.atomic import replacing
from quincunx.results.export.labels import decode
from tests.results.export import fits

pytestmark = pytest.mark.xdist_group("export")
PARIS = zoneinfo.ZoneInfo("Europe/Paris")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def assert_same_arrays(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


def assert_same(found, expected):
    assert_same_arrays(found.draws, expected.draws)
    assert_same_arrays(found.stats, expected.stats)
    for name in {x for x in vars(expected) if x[0] != "_"} - {"draws", "stats", "flat"}:
        if name != "stored_evidence":
            assert getattr(found, name) == getattr(expected, name), name


def test_a_fit_comes_back_whole_and_saves_again(path):
    fit = fits.fitted()
    fit.save(path)
    qx.load(path).save(str(path))
    loaded = qx.load(path)
    assert_same(loaded, fit)
    assert str(loaded) == str(fit) and "left out: 2 of y, 1 of visits" in str(loaded)
    xarray.testing.assert_identical(loaded.to_arviz(log_likelihood=True), fit.to_arviz())
    new = {"town": pd.Categorical(["Wye", "Ely"]), "x": np.zeros(2)}
    assert_same_arrays(*(qx.predict(fits.model, new, x, seed=0) for x in (loaded, fit)))


def test_xarray_opens_the_file_as_the_tree_of_arviz(path):
    fits.fitted().save(path)
    tree = xarray.load_datatree(path)
    for name, group in fits.fitted().to_arviz().children.items():
        xarray.testing.assert_identical(tree[name].to_dataset(), group.to_dataset())
    tree.to_netcdf(path)
    assert_same(qx.load(path), fits.fitted())


def test_the_log_likelihood_can_be_left_out(path):
    fits.fitted().save(path, log_likelihood=False)
    tree = qx.load(path).to_arviz()
    assert "observed_data" in tree and "log_likelihood" not in tree


@pytest.mark.parametrize("draws", [0, 3])
def test_every_type_shape_and_remark_comes_back(path, draws, monkeypatch):
    monkeypatch.setattr(netcdf, "_SLAB", 40)  # So that these arrays go in parts, as large ones do.
    x = 50 * np.random.default_rng(0).random((2, 6, 7))[:, : 2 * draws : 2]
    kinds = ["float32", "float16", jnp.bfloat16, "int8", "uint64", "bool", "complex128"]
    arrays = {f"z/{np.dtype(kind)}": x.astype(kind) for kind in kinds}
    arrays |= {"empty": x[..., :0], "é ": np.nan * x, ".": np.inf + x[..., 0], "draw": x[..., 1]}
    remarks = {"notes": ["é\0"], "rejections": ["why"], "omitted": ["u"], "fallback_reason": "fft"}
    fit = fits.posterior(arrays, method="advi", pareto_k=np.inf, interrupted=True, **remarks)
    fit.save(path)
    assert_same(qx.load(path), fit)
    assert len(xarray.load_datatree(path)["posterior"].data_vars) == len(arrays)


LABELS = [
    *("a\0\udc80", 3, 2**80, 2.5, np.inf, True, None, b"\xff", ("a", (1, None)), frozenset([1])),
    *(np.int8(4), np.float32(0.1), np.str_("b"), np.datetime64("2020-01"), np.timedelta64(3, "D")),
    *(datetime.date(1, 1, 1), datetime.datetime(2020, 1, 2, 3), datetime.time(1, 2)),
    *(datetime.datetime(2020, 6, 1, tzinfo=PARIS), datetime.timedelta(-1, 5)),
    *(decimal.Decimal("1.10"), fractions.Fraction(1, 3), uuid.UUID(int=5)),
    *(pd.Timestamp("2021-01-01 00:00:00.000000001"), pd.Timestamp("2021-06-01", tz=PARIS)),
    *(pd.Timedelta(7), pd.Period("2020Q3"), pd.Interval(0.5, 1.5, "left"), pd.NaT),
]


@pytest.mark.parametrize("labels", [LABELS, *([x] for x in LABELS)], ids=lambda x: ascii(x[-1]))
def test_labels_keep_their_types(path, labels):
    fits.labelled(*labels).save(path)
    assert list(map(repr, qx.load(path).labels["x"][0].labels)) == list(map(repr, labels))
    assert xarray.load_datatree(path)["posterior"].sizes["p"] == len(labels)


def test_every_tag_of_version_1_keeps_its_meaning():
    """A round trip would not notice a change that writer and reader both make."""
    stored = """[
        "a\\u0000\\udc80", 3, 1208925819614629174706176, 2.5, ["float", "inf"], true, null,
        ["bytes", "ff"], ["tuple", "a", ["tuple", 1, null]], ["frozenset", 1],
        ["numpy", "int8", 4], ["numpy", "float32", 0.1], ["numpy", "str_", "b"],
        ["numpy", "datetime64[M]", 600], ["numpy", "timedelta64[D]", 3],
        ["date", "0001-01-01"], ["datetime", "2020-01-02T03:00:00", null], ["time", "01:02:00"],
        ["datetime", "2020-06-01T00:00:00+02:00", "Europe/Paris"], ["timedelta", -1, 5, 0],
        ["decimal", "1.10"], ["fraction", "1/3"], ["uuid", "00000000-0000-0000-0000-000000000005"],
        ["pandas.Timestamp", "2021-01-01T00:00:00.000000001", null],
        ["pandas.Timestamp", "2021-06-01T00:00:00+02:00", "Europe/Paris"],
        ["pandas.Timedelta", "P0DT0H0M0.000000007S"], ["pandas.Period", 202, "Q-DEC"],
        ["pandas.Interval", 0.5, 1.5, "left"], ["pandas.Timestamp", "NaT", null]
    ]"""
    assert [repr(decode(x)) for x in json.loads(stored)] == list(map(repr, LABELS))


def test_labels_of_a_users_class_are_saved_as_text_with_a_warning(path):
    with pytest.warns(UserWarning, match="type Colour"):
        fits.labelled(*enum.Enum("Colour", "RED BLUE")).save(path)
    assert qx.load(path).labels["x"][0].labels == ("Colour.RED", "Colour.BLUE")


def test_further_groups_are_kept_apart(path):
    arrays = {"state": np.arange(6, dtype=np.uint64).reshape(2, 3), "one": np.array(1.5)}
    storage.save(fits.labelled("a"), path, extra={"checkpoint": arrays})
    assert_same_arrays(storage.read_extra(path, "checkpoint"), arrays)
    assert storage.read_extra(path, "other") is None
    assert_same_arrays(xarray.load_datatree(path)["checkpoint"].variables, arrays)


def test_the_format_can_be_read_from_its_description_alone(path):
    fit = fits.fitted()
    fit.save(path)
    with h5py.File(path) as file:
        text = file["quincunx/manifest"][()].tobytes()
        assert zlib.crc32(text) == file.attrs["quincunx_manifest_crc32"]
        assert file.attrs["quincunx_release"].decode() == metadata.version("quincunx")
        manifest = json.loads(text)
        for site, entry in manifest["draws"].items():
            stored = file[entry["path"]][()]
            assert zlib.crc32(stored.tobytes()) == entry["crc32"]
            np.testing.assert_array_equal(stored.astype(entry["dtype"]), fit[site], strict=True)
    (plate,) = manifest["axes"]["level"]
    assert manifest["plates"][plate] == ["town", 3, -1, ["Ely", "Rye/$a_$", "Wye"]]
    described = (Path(__file__).parents[3] / "docs" / "file-format.md").read_text()
    assert [key for key in manifest if f"`{key}`" not in described] == []


def test_version_1_still_loads():
    """The file was written once, by the first release that could save. Never write it again."""
    fit = qx.load(Path(__file__).with_name("version-1.nc"))
    np.testing.assert_array_equal(fit["s/x"], np.arange(8.0).reshape(1, 4, 2), strict=True)
    np.testing.assert_array_equal(fit["flag"], [[True, False, True, True]], strict=True)
    assert fit.summary().rows == ("s/x[2024-02-29]", "s/x[('a', 1)]", "flag")
    assert fit.stats["diverging"].tolist() == [[False, True, False, False]]
    assert (fit.method, fit.warmup, fit.notes, fit.missing) == ("nuts", 250, ("A note.",), {"y": 1})
    assert fit.categories == {"town": ("Ely", "Rye")}
    tree = fit.to_arviz()
    assert tree["observed_data"]["y"].values.tolist() == [0.5, 1.5]
    np.testing.assert_array_equal(tree["log_likelihood"]["y"], -fit["s/x"])


def test_a_truncated_file_is_refused(path):
    fits.labelled("a").save(path)
    whole = path.read_bytes()
    for size in (0, 5, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(qx.QuincunxError, match=r"fit\.nc is truncated or damaged"):
            qx.load(path)


def test_damage_anywhere_is_refused_or_harmless(path):
    fit = fits.labelled("a", "b")
    fit.save(path)
    whole, refused = path.read_bytes(), []
    for at in range(8, len(whole), 53):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        try:
            assert_same(qx.load(path), fit)
        except qx.QuincunxError as error:
            refused.append(str(error))
    assert all("damaged" in message for message in refused)
    assert any("values of posterior/x" in message for message in refused)


def test_other_files_are_refused_by_what_they_are(path):
    with pytest.raises(FileNotFoundError, match="cannot be opened"):
        qx.load(path)
    path.write_text("chain,draw\n")
    with pytest.raises(qx.QuincunxError, match="not netCDF"):
        qx.load(path)
    fits.labelled("a").to_arviz().to_netcdf(path)
    with pytest.raises(qx.QuincunxError, match="not a fit that Quincunx saved"):
        qx.load(path)
    with h5py.File(path, "a") as file:
        file.attrs["quincunx_format_version"] = 2
    with pytest.raises(qx.QuincunxError, match=r"version 2 .* Upgrade"):
        qx.load(path)


ON_A_FULL_DISK = """
import resource, sys
import numpy as np
import quincunx as qx

fit = qx.Posterior({"x": np.ones((2, 500))}, {}, backend="xla", labels={}, gradient_evaluations=0)
fit.save(sys.argv[1])
fit.draws = {"x": np.zeros((2, 500))}
for size in (10, 1000, 5000, 15000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
    try:
        fit.save(sys.argv[1])
    except qx.QuincunxError as error:
        print(error)
assert "xarray" not in sys.modules
"""


def test_a_save_that_runs_out_of_room_leaves_the_old_file(path):
    run = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK, path], capture_output=True)
    assert (run.returncode, run.stderr, run.stdout.count(b"File too large")) == (0, b"", 4)
    assert qx.load(path)["x"].all() and list(path.parent.iterdir()) == [path]


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    fits.labelled("old").save(path)
    monkeypatch.setattr(storage, "describe", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fits.labelled("new").save(path)
    assert qx.load(path).summary().rows == ("x[old]",) and list(path.parent.iterdir()) == [path]


def test_saving_keeps_links_and_permissions_and_clears_dead_drafts(path):
    link, dead, alive = (
        path.with_name(x) for x in ("link", ".fit.nc.99999999-1.draft", ".fit.nc.1-1.draft")
    )
    for file in (path, dead, alive):
        file.touch(0o600)
    link.symlink_to(path)
    fits.labelled("a").save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and "x" in qx.load(path)
    assert alive.exists() and not dead.exists()


def test_long_names_that_begin_alike_keep_their_drafts_apart(tmp_path):
    first, second = (tmp_path / f"{'x' * 200}{number}.nc" for number in (1, 2))
    with replacing(first) as one, replacing(second) as other:
        one.write(b"1")
        other.write(b"2")
    assert (first.read_bytes(), second.read_bytes()) == (b"1", b"2")


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "no such folder" / "fit.nc"):
        with pytest.raises(qx.QuincunxError, match="cannot be saved to"):
            fits.labelled("a").save(path)
