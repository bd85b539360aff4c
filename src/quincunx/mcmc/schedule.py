"""How long warm-up lasts, where it pauses, and how many trajectories each draw then takes."""

from collections.abc import Iterator

from quincunx.mcmc.reviews import Review
from quincunx.mcmc.settings import Options

_USUAL_WARMUP = 250
_LENGTHENING = 1.6  # Each time that the chains have not settled.
_LONGEST_WARMUP = 1024

# Shares of warm-up at which all chains pause.
_EARLY_PAUSE = 0.1  # Only to choose a frame.
_MAIN_PAUSE = 0.4
_FEWEST_DRAWS = 6  # That a review looks back on.
_MOST_DRAWS = 128

# Thinning aims for this autocorrelation time, which leaves R-hat under 1.01 with 4,000 draws.
_TIME_WANTED = 2.0
_MOST_THINNING = 4


class Schedule:
    """`warmup` and `thin` are the options', or else follow from the `reviews`."""

    def __init__(self, options: Options, dim: int) -> None:
        self._options, self._dim = options, dim
        self.warmup = _USUAL_WARMUP if options.warmup is None else options.warmup
        self.thin = options.thin or 1
        self._last_pause = 0

    @property
    def length(self) -> int:
        """The trajectories of each chain."""
        return self.warmup + self.thin * self._options.draws

    def reviews(self, has_frame: bool) -> Iterator[Review]:
        """The caller runs the chains through each, before it asks for the next."""
        if has_frame and (review := self._review_at(_EARLY_PAUSE)):
            yield review
        while review := self._review_at(_MAIN_PAUSE):
            yield review
            longer = int(_LENGTHENING * self.warmup)
            if self._options.warmup is not None or longer > _LONGEST_WARMUP or review.is_settled:
                break
            self.warmup = longer
        is_slow = review and self._options.thin is None and review.correlation_time() > _TIME_WANTED
        if is_slow and (last := self._review_at(1.0)):  # The metric has changed since.
            yield last
            wanted = round(last.correlation_time() / _TIME_WANTED)
            affordable = int(2**self._options.max_tree_depth / (2 * last.mean_steps))
            self.thin = max(min(wanted, affordable, _MOST_THINNING), 1)

    def _review_at(self, share: float) -> Review | None:
        pause = int(share * self.warmup)
        window = range(max(pause // 2, pause - _MOST_DRAWS, self._last_pause), pause)
        has_enough, self._last_pause = len(window) >= _FEWEST_DRAWS, pause
        return Review(window, self._options.chains, self._dim) if has_enough else None
