"""Time a scan over a list of objects of 12 fields: `python -m benchmarks.packing`.

Packing is the least of five runs. The first scan packs, traces, compiles and runs.
"""

import os
import tempfile
from collections import namedtuple
from dataclasses import make_dataclass
from timeit import repeat, timeit

import jax
import numpy as np

import quincunx as qx

FIELDS = "abcdefghijkl"
KINDS = {
    "Records": qx.record(make_dataclass("Reading", FIELDS)),
    "Named tuples": namedtuple("Reading", " ".join(FIELDS)),
    "Dictionaries": lambda *values: dict(zip(FIELDS, values)),
}


def _add(total, item):
    return total + sum(jax.tree.leaves(item)), None


def _seconds(make, count):
    items = [make(*row) for row in np.random.default_rng(0).normal(size=(count, 12)).tolist()]
    packing = min(repeat(lambda: qx.pack(items), number=1, repeat=5))
    return packing, timeit(lambda: qx.scan(_add, 0, items), number=1)


def main() -> None:
    print("| Items | Count | Packing, s | First scan, s |\n| --- | ---: | ---: | ---: |")
    _seconds(KINDS["Records"], 10)  # Loads the compiler.
    for offset, (name, make) in enumerate(KINDS.items()):
        for count in (100, 100_000, 1_000_000):
            packing, scan = _seconds(make, count + offset)  # A new length compiles anew.
            print(f"| {name} | {count:,} | {packing:.3f} | {scan:.3f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache, jax.enable_x64(True):
        os.environ["QUINCUNX_CACHE_DIR"] = empty_cache
        main()
