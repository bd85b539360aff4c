"""The draws of all sites as one list of scalars, which are the rows of a summary."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quincunx.mcmc.threads import usable_cores
from quincunx.model.site import Plate

Labels = Mapping[str, Sequence[Plate | None]]
Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_DRAWS_IN_A_BLOCK = 2**16  # So that work on a block stays in the processor's cache.
_BLOCKS_WORTH_THREADS = 4


class Rows:
    """Rows are numbered site by site. Every list of their indices is in increasing order."""

    def __init__(self, draws: Mapping[str, NDArray[Any]], labels: Labels) -> None:
        self._draws, self._labels = draws, labels
        self.sites = list(draws)
        self.sizes = [math.prod(values.shape[2:]) for values in draws.values()]
        self.starts = [0, *itertools.accumulate(self.sizes)]
        self.chains, self.length = next((x.shape[:2] for x in draws.values()), (0, 0))

    def __len__(self) -> int:
        return self.starts[-1]

    def site_numbers(self, indices: Indices) -> Indices:
        return np.searchsorted(self.starts, indices, side="right") - 1

    def spaced(self, most: Sequence[int | None]) -> Indices:
        """Of each site no more than so many rows, evenly spaced, or all of them for None."""
        ranges = [
            np.arange(start, start + size, 1 if count is None else math.ceil(size / count))
            for start, size, count in zip(self.starts, self.sizes, most)
            if size and count != 0
        ]
        return np.concatenate([np.zeros(0, np.intp), *ranges])

    def log_tries(self, indices: Indices) -> Floats:
        """The log of how many chances of a false alarm each row counts as one of.

        Sites share the risk equally, so that a long one does not excuse a scalar beside it.
        """
        return np.log(np.take(self.sizes, self.site_numbers(indices)) * float(len(self.sites)))

    def names(self) -> list[str]:
        return [
            _name(site, at) for site in self.sites for at in itertools.product(*self._axes(site))
        ]

    def name(self, index: int) -> str:
        number = int(self.site_numbers(np.array(index)))
        site = self.sites[number]
        position = np.unravel_index(index - self.starts[number], self._draws[site].shape[2:])
        return _name(site, [axis[at] for axis, at in zip(self._axes(site), position)])

    def pieces(self, indices: Indices) -> Iterator[tuple[slice, NDArray[Any]]]:
        """For each site among the rows: where it is in `indices`, and a (chain, draw, row) array."""
        bounds = np.searchsorted(indices, self.starts).tolist()
        for site, size, start, first, last in zip(
            self.sites, self.sizes, self.starts, bounds, bounds[1:]
        ):
            if first < last:
                values = self._draws[site].reshape(self.chains, self.length, size)
                low, high = indices[first] - start, indices[last - 1] + 1 - start
                is_run = high - low == last - first
                chosen = slice(low, high) if is_run else indices[first:last] - start
                yield slice(first, last), values[:, :, chosen]

    def gather(self, indices: Indices) -> Floats:
        """Their draws, with shape (row, chain, draw)."""
        block = np.empty((len(indices), self.chains, self.length))
        for where, values in self.pieces(indices):
            block[where] = values.transpose(2, 0, 1)
        return block

    def map(self, function: Callable[[Floats], Floats], indices: Indices) -> Floats:
        """Apply a function of gathered draws, whose result has rows last, a block at a time."""
        size = max(_DRAWS_IN_A_BLOCK // max(self.chains * self.length, 1), 1)
        blocks = [indices[at : at + size] for at in range(0, max(len(indices), 1), size)]

        # Once glibc has freed a large array it keeps smaller ones' memory. Otherwise it would
        # return each block's to the system, and faulting it in again would double the time.
        np.empty(_DRAWS_IN_A_BLOCK * 32)

        def apply(block: Indices) -> Floats:
            with np.errstate(all="ignore"):
                return function(self.gather(block))

        if len(blocks) < _BLOCKS_WORTH_THREADS:
            return np.concatenate(list(map(apply, blocks)), axis=-1)
        with ThreadPoolExecutor(len(usable_cores())) as threads:
            return np.concatenate(list(threads.map(apply, blocks)), axis=-1)

    def _axes(self, site: str) -> list[Sequence[object]]:
        shape = self._draws[site].shape[2:]
        return [
            range(size) if plate is None or plate.labels is None else plate.labels
            for size, plate in zip(shape, self._labels.get(site) or [None] * len(shape))
        ]


def _name(site: str, position: Sequence[object]) -> str:
    return f"{site}[{', '.join(map(str, position))}]" if position else site
