"""The problems as plain arrays, which every solver is given: g2o files and simulations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation


@dataclass(frozen=True)
class Problem:
    kind: str  # "planar", "spatial", "bundle" or "curve".
    start: dict[str, np.ndarray]
    fields: dict[str, np.ndarray]  # Of the records, stacked.


def load(name: str, folder: Path) -> Problem:
    """`bundle-CAMERAS-POINTS`, `curve-POINTS`, or the stem of a g2o file in the folder."""
    match name.split("-"):
        case ["bundle", cameras, points]:
            return bundle_adjustment(int(cameras), int(points))
        case ["curve", points]:
            return curve_fit(int(points))
    return read_g2o(folder / f"{name}.g2o")


def read_g2o(path: Path) -> Problem:
    lines = [line.split() for line in path.read_text().splitlines() if line.strip()]
    vertices, edges = (
        np.array([line[1:] for line in lines if line[0].startswith(tag)], float)
        for tag in ("VERTEX", "EDGE")
    )
    vertices = vertices[np.argsort(vertices[:, 0])]
    i, j = np.searchsorted(vertices[:, 0], edges[:, :2].T)
    size = vertices.shape[1] - 1
    poses, measured, upper = vertices[:, 1:], edges[:, 2 : 2 + size], edges[:, 2 + size :]
    if size == 7:
        poses, measured = _with_w_first(poses), _with_w_first(measured)

    freedom = min(size, 6)
    information = np.zeros((len(edges), freedom, freedom))
    rows, columns = np.triu_indices(freedom)
    information[:, rows, columns] = information[:, columns, rows] = upper
    weights = np.linalg.cholesky(information).mT.copy()
    fields = {"i": i, "j": j, "measured": measured.copy(), "weights": weights}
    return Problem("planar" if size == 3 else "spatial", {"poses": poses.copy()}, fields)


def _with_w_first(poses: np.ndarray) -> np.ndarray:
    turns = poses[:, [6, 3, 4, 5]]
    return np.hstack([poses[:, :3], turns / np.linalg.norm(turns, axis=1, keepdims=True)])


def bundle_adjustment(cameras: int, points: int) -> Problem:
    """Cameras all round a cloud of points, each of which 3 to 9 of them see.

    A camera is a rotation, a translation, a focal length and two radial distortions.
    """
    rng = np.random.default_rng(0)
    cloud = rng.uniform(-3, 3, (points, 3))
    turns = Rotation.random(cameras, rng).as_rotvec()
    rest = rng.normal([0, 0, -12, 800, -0.1, 0.02], [0.5, 0.5, 1, 50, 0.02, 0.005], (cameras, 6))
    shuffled = rng.permuted(np.tile(np.arange(cameras), (points, 1)), axis=1)
    point, camera = np.nonzero(shuffled < rng.integers(3, 10, (points, 1)))

    seen = Rotation.from_rotvec(turns[camera]).apply(cloud[point]) + rest[camera, :3]
    flat = -seen[:, :2] / seen[:, 2:]
    radius, (focal, first, second) = (flat**2).sum(axis=1), rest[camera, 3:].T
    pixel = flat * (focal * (1 + radius * (first + second * radius)))[:, None]
    error = [0.02, 0.02, 0.02, 0.2, 0.2, 0.2, 20, 0.02, 0.005]
    start = {
        "cameras": rng.normal(np.hstack([turns, rest]), error),
        "points": rng.normal(cloud, 0.2),
    }
    return Problem("bundle", start, {"camera": camera, "point": point, "pixel": rng.normal(pixel)})


def curve_fit(points: int) -> Problem:
    """An exponential decay to a level."""
    x = np.linspace(0, 5, points)
    y = np.random.default_rng(0).normal(2.5 * np.exp(-1.3 * x) + 0.5, 0.1)
    return Problem("curve", {"curve": np.array([1.0, 0.3, 0.0])}, {"x": x, "y": y})
