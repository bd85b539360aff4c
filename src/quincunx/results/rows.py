"""The draws of all sites as one list of scalars, which are the rows of a summary."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
_BUFFER = 1024


class Rows:
    """Rows are numbered site by site. Every list of their indices is in increasing order."""

    def __init__(self, draws: Mapping[str, NDArray[Any]], labels: Labels) -> None:
        self._draws, self._labels = draws, labels
        self.sites = list(draws)
        self.sizes = [math.prod(values.shape[2:]) for values in draws.values()]
        self.starts = [0, *itertools.accumulate(self.sizes)]
        self.chains, self.length = next((x.shape[:2] for x in draws.values()), (0, 0))
        sites = zip(draws.values(), self.sizes)
        self.by_site = [values.reshape(self.chains, self.length, size) for values, size in sites]

    def __len__(self) -> int:
        return self.starts[-1]

    def site_numbers(self, indices: Indices) -> Indices:
        return np.searchsorted(self.starts, indices, side="right") - 1

    def of_sites(self, names: Collection[str]) -> Indices:
        return np.flatnonzero(np.repeat([site in names for site in self.sites], self.sizes))

    def log_tries(self, indices: Indices) -> Floats:
        """The log of how many chances of a false alarm each row counts as one of.

        Sites share the risk equally, so that a long one does not excuse a scalar beside it.
        """
        tries: Floats = np.take(self.sizes, self.site_numbers(indices)) * float(len(self.sites))
        return np.log(tries)

    def names(self) -> list[str]:
        return [
            _name(site, at) for site in self.sites for at in itertools.product(*self._axes(site))
        ]

    def name(self, index: int) -> str:
        number = int(self.site_numbers(np.array(index)))
        site = self.sites[number]
        position = np.unravel_index(index - self.starts[number], self._draws[site].shape[2:])
        return _name(site, [axis[int(at)] for axis, at in zip(self._axes(site), position)])

    def gather(self, indices: Indices) -> Floats:
        """Their draws, with shape (row, chain, draw)."""
        block = np.empty((len(indices), self.chains, self.length))
        done = 0
        for number, rows in itertools.groupby(self.site_numbers(indices).tolist()):
            at = indices[done : done + len(list(rows))] - self.starts[number]
            chosen = slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at
            block[done : done + len(at)] = self.by_site[number][:, :, chosen].transpose(2, 0, 1)
            done += len(at)
        return block

    def map(self, function: Callable[[Floats], Floats], indices: Indices) -> Floats:
        """Apply a function of gathered draws, whose result has rows last, a block at a time."""
        size = max(_DRAWS_IN_A_BLOCK // max(self.chains * self.length, 1), 1)
        blocks = [indices[at : at + size] for at in range(0, max(len(indices), 1), size)]

        # Once glibc has freed a large array it keeps smaller ones' memory. Otherwise it would
        # return each block's to the system, and faulting it in again would double the time.
        np.empty(_DRAWS_IN_A_BLOCK * 32)

        def apply(block: Indices) -> Floats:
            with arithmetic_on_rows():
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


@contextmanager
def arithmetic_on_rows() -> Iterator[None]:
    """NaN is expected. And NumPy would copy rows shorter than its buffer before it broadcast."""
    with np.errstate(all="ignore"):  # Which also restores the buffer's size.
        np.setbufsize(_BUFFER)
        yield


def _name(site: str, position: Sequence[object]) -> str:
    return f"{site}[{', '.join(map(str, position))}]" if position else site
