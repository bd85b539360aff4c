"""Straightens a robot's map, and draws it before and after.

python examples/pose_graph.py [FILE.g2o] [--picture map.svg]

The file is a planar pose graph in g2o's text format. Without one, a drive is simulated.
The first pose is held still, whatever the file's FIX lines say.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array

import quincunx as qx


def between(a, b, xp=jnp):
    """The pose b, as the pose a sees it. A pose is x, y and a heading."""
    cos, sin, (x, y, turn) = xp.cos(a[2]), xp.sin(a[2]), b - a
    return xp.array([cos * x + sin * y, cos * y - sin * x, turn])


@qx.record
class Edge:
    i: int
    j: int
    measured: Array
    weights: Array  # A square root of the inverse of the measurement's covariance.

    def residual(self, params):
        x, y, turn = between(params["poses"][self.i], params["poses"][self.j]) - self.measured
        return self.weights @ jnp.array([x, y, qx.rotations.wrap_angle(turn)])


def simulate(steps=1500):
    """A drive round a town's blocks. The poses come from odometry alone, so they drift."""
    rng, noise = np.random.default_rng(3), np.array([0.03, 0.03, 0.01])

    def advance(pose, motion):
        return between(between(pose, np.zeros(3), np), motion, np)

    def measure(i, j):
        return Edge(i, j, rng.normal(between(truth[i], truth[j], np), noise), np.diag(1 / noise))

    truth, poses, edges, first_visits = [np.zeros(3)], [np.zeros(3)], [], {(0, 0): 0}
    for step in range(1, steps):
        here = advance(truth[-1], np.array([1.0, 0, 0]))
        if step % 10 == 0:
            turns = rng.permutation([-np.pi / 2, 0, np.pi / 2])
            options = [here + np.array([0, 0, turn]) for turn in turns]
            here = next(x for x in options if abs(advance(x, np.array([10, 0, 0]))[:2]).max() < 31)
        truth.append(here)
        edges.append(measure(step - 1, step))
        poses.append(advance(poses[-1], edges[-1].measured))
        if (earlier := first_visits.setdefault(tuple(here[:2].round()), step)) != step:
            edges.append(measure(earlier, step))
    return np.array(poses), edges


def read_g2o(path):
    """Lines of other kinds are refused, since leaving out a measurement would change the map."""
    rows, poses, links = {}, [], []
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            match line.partition("#")[0].split():
                case ["VERTEX_SE2", name, x, y, heading] if int(name) not in rows:
                    rows[int(name)] = len(poses)
                    poses.append([float(x), float(y), float(heading)])
                case ["EDGE_SE2", i, j, *numbers] if len(numbers) == 9:
                    measured, upper = np.split(np.array(numbers, float), [3])
                    weights = np.linalg.cholesky(upper[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]]).T
                    links.append((int(i), int(j), measured, weights))
                case [tag, *_] if tag != "FIX":
                    raise ValueError("Expected a new VERTEX_SE2 with 4 numbers or EDGE_SE2 with 11")
        except ValueError as error:
            raise SystemExit(f"{path}, line {number}, is {line[:80]!r}. {error}.") from None
    if not links:
        raise SystemExit(f"{path} has no EDGE_SE2 lines, so there is nothing to solve.")
    if missing := {name for link in links for name in link[:2]} - rows.keys():
        raise SystemExit(f"{path} has an edge to pose {min(missing)}, but no VERTEX_SE2 for it.")
    return np.array(poses), [Edge(rows[i], rows[j], *rest) for i, j, *rest in links]


def draw(maps, edges, path, size=500):
    """The maps side by side and to one scale, with the route in blue and loop closures in red."""
    scale = 0.85 * size / max(np.ptp(poses[:, :2], axis=0).max() for poses in maps.values())
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for column, (title, poses) in enumerate(maps.items()):
        middle, places = size * (column + 0.5), poses[:, :2] * [scale, -scale]
        places = (places - (places.min(0) + places.max(0)) / 2 + [middle, 0.53 * size]).round(1)
        for colour, is_route in (("salmon", False), ("navy", True)):
            chosen = (places[[e.i, e.j]].ravel() for e in edges if (e.j == e.i + 1) == is_route)
            strokes = "".join("M{} {}L{} {}".format(*ends) for ends in chosen)
            parts.append(f'<path d="{strokes}" stroke="{colour}" stroke-width="0.7"/>')
        parts.append(f'<text x="{middle}" y="28" text-anchor="middle">{title}</text>')
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{size * len(maps)}" height="{size}"'
    path.write_text(f'<svg {frame} font-family="sans-serif" font-size="18">{"".join(parts)}</svg>')


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("g2o", nargs="?", type=Path)
    parser.add_argument("--picture", type=Path, default="pose_graph.svg")
    arguments = parser.parse_args()
    poses, edges = read_g2o(arguments.g2o) if arguments.g2o else simulate()

    # Only differences are measured, so the first pose is held to pin the map down.
    solution = qx.least_squares(edges, {"poses": poses}, constant={"poses": 0})
    print(solution)
    x, y, _ = np.sqrt(np.diag(solution.covariance(("poses", -1))))
    print(f"The last position is known to ±{x:.2f} in x and ±{y:.2f} in y.")

    draw({"Before": poses, "After": solution.value["poses"]}, edges, arguments.picture)
    print(f"The map is in {arguments.picture}.")
