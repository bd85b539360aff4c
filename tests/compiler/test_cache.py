"""Machine code is kept by structure and shapes, and a bad cache only costs time."""

import errno
import os
import resource
import tempfile
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import quincunx as qx
from quincunx import distributions as dist
from quincunx.compiler import cache, native
from quincunx.compiler.binary import Binary
from quincunx.compiler.jit import jit
from quincunx.compiler.loops.machine import Effort, host
from tests.compiler.agreement import whole


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The graphs compiled so far, starting from empty caches."""
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_recent", {})
    build, built = native.build, []
    monkeypatch.setattr(native, "build", lambda *args: built.append(args) or build(*args))
    return built


def check_regression(rows, seed):
    table, x, shift = whole(rows, 3, seed=seed), whole(3), 3.25 + seed
    result = jit(lambda x: jnp.abs(table) @ x + shift, backend="native")(x)
    np.testing.assert_array_equal(result, abs(table) @ x + shift)


def as_in_a_new_process():
    cache._recent.clear()


def test_new_data_of_the_same_shape_compiles_nothing(builds):
    check_regression(40, seed=0)
    check_regression(40, seed=1)
    as_in_a_new_process()
    check_regression(40, seed=2)
    assert len(builds) == 1
    check_regression(41, seed=2)
    assert len(builds) == 2


def test_a_binary_is_read_back_with_every_field(builds):
    def compiled():
        return native.compile_function(lambda x: jnp.exp(x).sum(), np.ones(2**18)).binary

    first = compiled()
    as_in_a_new_process()
    assert compiled() == first
    assert first.most_parts > len(builds) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:900] + bytes(8) + content[908:],
        lambda content: content.replace(b"PK\1\2-\3-\0\0", b"PK\1\2-\3-\0\1"),
    ],
    ids=["emptied", "cut short", "overwritten", "marked as encrypted in the index"],
)
def test_a_damaged_file_is_made_again(builds, tmp_path, damage):
    check_regression(40, seed=0)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        as_in_a_new_process()
        check_regression(40, seed=0)
    assert len(builds) == 2


def test_a_file_under_the_name_of_another_is_not_run(builds, tmp_path):
    for rows in (40, 41):
        check_regression(rows, seed=0)
    first, second = tmp_path.iterdir()
    first.write_bytes(second.read_bytes())
    as_in_a_new_process()
    for rows in (40, 41):
        check_regression(rows, seed=0)
    assert len(builds) == 3


def test_works_without_a_folder_to_write_to(builds, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", str(tmp_path / "file" / "cache"))
    check_regression(40, seed=0)
    check_regression(40, seed=1)
    assert len(builds) == 1


def test_a_full_disk_leaves_nothing_behind(builds, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        check_regression(40, seed=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_a_read_only_disk_is_still_read(builds, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    check_regression(40, seed=0)
    as_in_a_new_process()
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    check_regression(40, seed=0)
    assert len(builds) == 1
    check_regression(41, seed=0)


def test_files_and_a_new_folder_are_private(builds, tmp_path, monkeypatch):
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", str(folder := tmp_path / "new"))
    check_regression(40, seed=0)
    assert [x.stat().st_mode & 0o777 for x in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("QUINCUNX_CACHE_DIR", "~/code")
    assert cache.folder() == tmp_path / "code"


@pytest.mark.parametrize("fault", ["writable by others", "owned by another"])
def test_a_file_that_another_user_could_have_written_is_not_run(
    fault, builds, tmp_path, monkeypatch
):
    check_regression(40, seed=0)
    (path,) = tmp_path.iterdir()
    if fault == "writable by others":
        path.chmod(0o606)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    as_in_a_new_process()
    check_regression(40, seed=0)
    assert len(builds) == 2


def store(description, target=None):
    """Whether the entry had to be made."""
    made = []

    def make():
        made.append(description)
        return cache.Entry(Binary(description.encode() * 100, [], [], [], 0, [], None))

    as_in_a_new_process()
    entry = cache.fetch("graph", description, target or host(), make)
    assert entry.binary.code == description.encode() * 100
    return bool(made)


def test_processors_and_versions_that_share_a_folder_keep_their_own_code(builds, monkeypatch):
    changes = [{}, {"cpu": "other"}, {"features": "+other"}, {"triple": "other"}]
    targets = [replace(host(), **x) for x in [*changes, {"effort": Effort.LEAST}]]
    assert all(store("same", target) for target in targets)
    assert not any(store("same", target) for target in targets)
    monkeypatch.setattr(cache, "_FINGERPRINT", "of another version")
    assert store("same")


def test_a_setting_that_changes_random_bits_is_part_of_the_key(builds):
    def model():
        noise = jax.random.uniform(jax.random.PRNGKey(0), (3,))
        qx.factor("tilt", qx.sample("x", dist.Normal(0.0, 1.0)) * noise.sum())

    for setting in (True, False):
        with jax.threefry_partitionable(setting):
            expected = float(jax.random.uniform(jax.random.PRNGKey(0), (3,)).sum())
            assert qx.log_density(model).value_and_grad([0.0])[1] == pytest.approx([expected])


def test_the_folder_is_pruned_of_what_was_used_least_recently(builds, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_BYTES_PER_GROUP", 6000)
    drafts = [tmp_path / f"graph-{digit:x}{'0' * 63}.killed.draft" for digit in range(16)]
    for path in (foreign := tmp_path / "notes.txt", *drafts):
        path.write_bytes(bytes(5500))
    store("favourite")
    for number in range(400):
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))  # Whatever the clock's resolution.
        assert not store("favourite")
        store(f"{number:04}")
    assert foreign.exists()
    assert not any(path.exists() for path in drafts)
    assert 16 * 3000 < sum(x.stat().st_size for x in tmp_path.glob("graph-*")) <= 16 * 6000
