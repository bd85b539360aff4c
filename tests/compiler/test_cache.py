"""Machine code is kept by structure and shapes, and a bad cache only costs time."""

import jax.numpy as jnp
import numpy as np
import pytest

from quincunx.compiler import cache, native
from quincunx.compiler.jit import jit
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
