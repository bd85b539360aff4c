"""NumPy arrays that answer to some spellings of the objects that they stand in for."""

from functools import partialmethod
from typing import Any

import numpy as np


class SeriesLike(np.ndarray[Any, Any]):
    """An array that also answers to the commonest spellings of pandas and Polars."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, False)

    @property
    def values(self) -> np.ndarray:
        return self.to_numpy()

    def to_numpy(self, dtype: Any = None, **_: Any) -> np.ndarray:
        return np.asarray(self, dtype)

    def to_list(self) -> Any:
        return self.tolist()

    def _statistic(self, name: str, usual: dict[str, int], *args: Any, **options: Any) -> Any:
        """It means what it does for a frame: by column, and skipping gaps."""
        if self.dtype.kind not in "biuf":
            return getattr(self.to_numpy(), name)(*args, **options)
        axis = {} if args else {"axis": self._statistic_axis}
        return getattr(np, f"nan{name}")(self.to_numpy(), *args, **(axis | usual | options))

    _statistic_axis: int | None = None
    mean: Any = partialmethod(_statistic, "mean", {})
    sum: Any = partialmethod(_statistic, "sum", {})
    min: Any = partialmethod(_statistic, "min", {})
    max: Any = partialmethod(_statistic, "max", {})
    std: Any = partialmethod(_statistic, "std", {"ddof": 1})
    var: Any = partialmethod(_statistic, "var", {"ddof": 1})


class Masked(SeriesLike):
    """A masked array, with NaN where it is masked."""

    mask = _mask = property(lambda self: np.isnan(self.to_numpy()))
    data = property(lambda self: self.to_numpy())
    std: Any = partialmethod(SeriesLike._statistic, "std", {})
    var: Any = partialmethod(SeriesLike._statistic, "var", {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.ma.array(self.to_numpy(), mask=self.mask), name)
