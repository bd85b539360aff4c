"""How long warm-up lasts, where it pauses, and how many trajectories each draw then takes."""

from collections.abc import Callable

from quincunx.mcmc.reviews import Review
from quincunx.mcmc.settings import Options

Observe = Callable[[range], Review]  # Runs the chains to the end of a window, and reviews it.
Act = Callable[[Review], None]  # Rescues chains, and chooses their frame.

_USUAL_WARMUP = 250
_LENGTHENING = 1.6  # Each time that the chains have not settled.
_LONGEST_WARMUP = 1024

# Shares of warm-up at which all chains pause, before its end.
_EARLY_PAUSE = 0.1  # Only to choose a frame.
_MAIN_PAUSE = 0.4
_FEWEST_DRAWS = 6  # That a review looks back on.
_MOST_DRAWS = 128

_BRISK = 2.0  # An autocorrelation time that leaves R-hat well under 1.01 with 4,000 draws.
_MOST_THINNING = 4


class Schedule:
    """`warmup` and `thin` are the options', or else what `follow` makes them."""

    def __init__(self, options: Options) -> None:
        self._options, self._last_pause = options, 0
        self.warmup = _USUAL_WARMUP if options.warmup is None else options.warmup
        self.thin = options.thin or 1

    @property
    def length(self) -> int:
        """The trajectories of each chain."""
        return self.warmup + self.thin * self._options.draws

    def follow(self, observe: Observe, act: Act, has_frame: bool) -> None:
        def review_at(share: float) -> Review | None:
            pause = int(share * self.warmup)
            window = range(max(pause // 2, pause - _MOST_DRAWS, self._last_pause), pause)
            self._last_pause = pause
            return observe(window) if len(window) >= _FEWEST_DRAWS else None

        if has_frame and (early := review_at(_EARLY_PAUSE)):
            act(early)
        while main := review_at(_MAIN_PAUSE):
            act(main)
            if not self._lengthen_for(main):
                break
        while (last := review_at(1.0)) and self._lengthen_for(last):
            act(last)
        if main and last and self._options.thin is None:
            self.thin = self._thinning(main, last)

    def _lengthen_for(self, review: Review) -> bool:
        longer = int(_LENGTHENING * self.warmup)
        if self._options.warmup is not None or longer > _LONGEST_WARMUP or review.is_settled:
            return False
        self.warmup = longer
        return True

    def _thinning(self, main: Review, last: Review) -> int:
        """The last review is of the final metric, but alone it often misses a slow excursion."""
        if (time := last.correlation_time()) <= _BRISK:
            return 1
        wanted = int((2.0 * time + main.correlation_time()) / 3.0) - 1
        affordable = int(2**self._options.max_tree_depth / (2 * last.mean_steps))
        return max(min(wanted, affordable, _MOST_THINNING), 1)
