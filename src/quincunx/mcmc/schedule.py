"""How long warm-up lasts, where it pauses, and how many trajectories each draw then takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from quincunx.mcmc.reviews import Review
from quincunx.mcmc.runners import Lengths
from quincunx.mcmc.settings import Options

Observe = Callable[[range], Review]  # Runs the chains to the end of a window, and reviews it.
Act = Callable[[Review], None]  # Rescues chains, and chooses their frame.

_USUAL_WARMUP = 250
_LENGTHENING = 1.6  # Each time that the chains have not settled.
_LONGEST_WARMUP = 1024

# Shares of warm-up at which all chains pause.
_EARLY_PAUSE = 0.1  # Only to choose a frame.
_MAIN_PAUSE = 0.4
_LAST_PAUSE = 1.0
_PAUSE_AFTER = {_EARLY_PAUSE: _MAIN_PAUSE, _MAIN_PAUSE: _LAST_PAUSE, _LAST_PAUSE: math.inf}
_FEWEST_DRAWS = 6  # That a review looks back on.
_MOST_DRAWS = 128

_BRISK = 2.0  # An autocorrelation time that leaves R-hat well under 1.01 with 4,000 draws.
_MOST_THINNING = 4


@dataclass
class Schedule(Lengths):
    """`warmup` and `thin` are the options', or else what `follow` makes them.

    The fields are all that `follow` remembers, so a copy made during a window can go on from it.
    """

    next_pause: float  # As a share of warm-up. Infinite once that is over.
    last_pause: int = 0
    main_time: float = math.nan  # The autocorrelation time at the main pause.

    @classmethod
    def of(cls, options: Options, *, has_frame: bool, has_reviews: bool = True) -> Self:
        first = (_EARLY_PAUSE if has_frame else _MAIN_PAUSE) if has_reviews else math.inf
        return cls(
            _USUAL_WARMUP if options.warmup is None else options.warmup, options.thin or 1, first
        )

    def follow(self, options: Options, observe: Observe, act: Act) -> None:
        while self.next_pause in _PAUSE_AFTER:
            pause = int(self.next_pause * self.warmup)
            window = range(max(pause // 2, pause - _MOST_DRAWS, self.last_pause), pause)
            if len(window) < _FEWEST_DRAWS or self._decide(observe(window), options, act):
                self.next_pause = _PAUSE_AFTER[self.next_pause]
            self.last_pause = pause

    def _decide(self, review: Review, options: Options, act: Act) -> bool:
        """Return whether the pause is passed. If not, it comes again in a longer warm-up."""
        if self.next_pause == _LAST_PAUSE:
            if self._lengthen_for(review, options):
                act(review)
                return False
            if options.thin is None and not math.isnan(self.main_time):
                self.thin = self._thinning(review, options)
            return True
        act(review)
        if self.next_pause == _EARLY_PAUSE:
            return True
        self.main_time = review.correlation_time()
        return not self._lengthen_for(review, options)

    def _lengthen_for(self, review: Review, options: Options) -> bool:
        longer = int(_LENGTHENING * self.warmup)
        if options.warmup is not None or longer > _LONGEST_WARMUP or review.is_settled:
            return False
        self.warmup = longer
        return True

    def _thinning(self, last: Review, options: Options) -> int:
        """The last review is of the final metric, but alone it often misses a slow excursion."""
        if (time := last.correlation_time()) <= _BRISK:
            return 1
        wanted = int((2.0 * time + self.main_time) / 3.0) - 1
        affordable = int(2**options.max_tree_depth / (2 * last.mean_steps))
        return max(min(wanted, affordable, _MOST_THINNING), 1)
