"""Each way to index the parameters must give the sparsity and the minimum that SciPy's does."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array
from numpy.testing import assert_allclose

import quincunx as qx
from quincunx.least_squares.blocks import block_structure
from tests.least_squares.cases import Odometry, between, by_scipy, walk

POSES, I, J, MEASURED = walk(28)  # noqa: E741


def anchored(flat):
    poses = np.vstack([POSES[:1], flat.reshape(-1, 3)])
    return (between(poses[I], poses[J], np) - MEASURED).ravel()


EXPECTED = by_scipy(anchored, POSES[1:].ravel())


def edges(read, name=int):
    @qx.record
    class Edge:
        i: object
        j: object
        measured: Array

        def residual(self, params):
            return between(read(params, self.i), read(params, self.j)) - self.measured

    return list(map(Edge, map(name, I), map(name, J), MEASURED))


def named(at):
    return f"x{at:02}"


def widest(problem):
    return max(band.columns.shape[1] for term in problem._terms for band in term.bands)


def parts(pose):
    return {"at": pose[:2], "turn": pose[2]}


WAYS = {
    "rows": (edges(lambda p, i: p[i]), POSES, 0),
    "from the end": (edges(lambda p, i: jnp.append(p[i - len(p), :2], p[i][2])), POSES, 0),
    "flat": (edges(lambda p, i: p[3 * i + np.arange(3)]), POSES.ravel(), slice(3)),
    "two indices": (edges(lambda p, i: p[i // 7, i % 7]), POSES.reshape(4, 7, 3), (0, 0)),
    "list": (edges(lambda p, i: p[i]), list(POSES), 0),
    "list of trees": (
        edges(lambda p, i: jnp.append(p[i]["at"], p[i]["turn"])),
        list(map(parts, POSES)),
        0,
    ),
    "numbered": (
        edges(lambda p, i: p[i], lambda at: 10**12 + 5 * at),
        {10**12 + 5 * at: pose for at, pose in enumerate(POSES)},
        10**12,
    ),
    "named": (edges(lambda p, i: p[i], named), {named(a): x for a, x in enumerate(POSES)}, "x00"),
    "computed first": (edges(lambda p, i: jnp.concatenate([p, p]).at[-1].set(0)[i]), POSES, 0),
    "function": (lambda p: between(p[I], p[J]) - MEASURED, POSES, 0),
}


@pytest.mark.parametrize("way", WAYS)
def test_ways_to_index(way):
    residuals, start, first = WAYS[way]
    problem = qx.LeastSquares(residuals, start, constant=first, solver="cholesky")
    solution = problem.solve()
    assert widest(problem) <= 6
    assert solution.cost == pytest.approx(EXPECTED.cost, rel=1e-10)
    found = problem.unknowns.parameters.flatten(solution.value)
    assert_allclose(found, np.r_[POSES[0], EXPECTED.x], atol=1e-7)


def test_blocks_are_whole_poses():
    problem = qx.LeastSquares(Odometry(I, J, MEASURED), {"poses": POSES}, constant={"poses": 0})
    structure = block_structure(problem._terms[0].bands, problem.unknowns.dim)
    assert structure.sizes.tolist() == [3] * 27
    assert_allclose(structure.patterns[0].blocks, np.c_[I, J] - 1)


@pytest.mark.parametrize("solver", ["auto", "qr", "cholesky", "schur"])
def test_classes_that_share_parameters(solver):
    """With a block read twice, a column that varies, and a parameter that all records read."""

    @qx.record
    class Product:
        rows: Array
        column: int
        y: float

        def residual(self, params):
            first, second = params["table"][self.rows, self.column]
            return params["gain"] * first * second - self.y

    @qx.record
    class Prior:
        mean: Array

        def residual(self, params):
            return params["table"] - self.mean, params["gain"] - 1

    rng = np.random.default_rng(0)
    rows, columns, y = rng.integers(4, size=(30, 2)), rng.integers(2, size=30), rng.normal(2, 1, 30)
    assert (rows[:, 0] == rows[:, 1]).any()

    def plain(x):
        table = x[1:].reshape(4, 2)
        return np.r_[x[0] * table[rows, columns[:, None]].prod(axis=1) - y, x - 1]

    items = [*map(Product, rows, columns, y), Prior(np.ones((4, 2)))]
    value = qx.least_squares(items, {"gain": 1, "table": np.ones((4, 2))}, solver=solver).value
    assert_allclose(np.append(value["gain"], value["table"]), by_scipy(plain, np.ones(9)).x, 1e-6)


def test_records_that_differ_in_shape_or_in_a_string():
    @qx.record
    class Sample:
        kind: str
        values: Array

        def residual(self, params):
            return params["low" if self.kind == "cold" else "high"] - self.values

    lists = {"cold": [[1.0], [2.0, 6.0]], "hot": [[7.0], [9.0]]}
    items = [Sample(kind, np.array(x)) for kind, some in lists.items() for x in some]
    assert qx.least_squares(items, {"low": 0, "high": 0}).value == pytest.approx(
        {"low": 3, "high": 8}
    )


@pytest.mark.parametrize("index", [28, -29])
def test_an_index_out_of_range_names_the_record(index):
    items = [lambda p: p["poses"][0], Odometry(0, 1, MEASURED[0]), Odometry(1, index, MEASURED[1])]
    message = (
        rf"residuals\[2\], Odometry\(i=1, j={index}.* index {index} along an axis of length 28"
    )
    with pytest.raises(qx.ModelError, match=message):
        qx.least_squares(items, {"poses": POSES})


def test_a_missing_key_names_the_record():
    residuals, start, _ = WAYS["numbered"]
    with pytest.raises(qx.ModelError, match=r"residuals\[26\], Edge.*a key"):
        qx.least_squares(residuals, dict(list(start.items())[:-1]))


def test_a_lone_prior_is_not_a_stack():
    @qx.record
    class Prior:
        i: int
        mean: Array

        def residual(self, params):
            return params[self.i] - self.mean

    for given in (Prior(1, POSES[0]), [Prior(1, POSES[0])]):
        found = qx.jit(lambda params, given=given: qx.residuals(given, params))(POSES)
        assert_allclose(found, POSES[1] - POSES[0])


def test_a_record_that_may_be_a_stack_is_not_guessed_at():
    @qx.record
    class Range:
        beacon: Array
        distance: Array

        def residual(self, params):
            return jnp.linalg.norm(params - self.beacon) - self.distance

    beacons = np.random.default_rng(0).normal(size=(5, 2))
    ranges = Range(beacons, np.linalg.norm(beacons - 0.25, axis=1))
    assert_allclose(qx.least_squares(ranges, np.zeros(2)).value, 0.25)
    with pytest.raises(qx.ModelError, match="one Range or a stack of 5"):
        qx.least_squares([ranges], np.zeros(2))
