"""The models in Stan, which CmdStan and stanli share."""

from pathlib import Path

import numpy as np

METRICS = {"diagonal": "diag_e", "dense": "dense_e"}


def program_path(name):
    return Path(__file__).parent / "stan" / f"{name}.stan"


def with_sizes(data):
    """Stan declares sizes: add `x_rows` for each array `x`, and `x_columns` for each matrix.

    Vectors of integers also come as `x_from_one`, since stanli's loops take quadratic time on data.
    """
    sizes = {
        f"{key}_{axis}": size
        for key, value in data.items()
        for axis, size in zip(("rows", "columns"), np.shape(value))
    }
    indices = {
        f"{key}_from_one": value + 1
        for key, value in data.items()
        if np.ndim(value) == 1 and value.dtype.kind == "i"
    }
    return data | sizes | indices
