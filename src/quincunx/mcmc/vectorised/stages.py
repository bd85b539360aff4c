"""The stages of a pooled warm-up, between which the chains share what they have learnt.

In the stages that fit, each chain tunes a step size of its own, so that one in an awkward place can
leave it. In the last two or more the metric is fixed, and all chains try the same step size.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from quincunx.mcmc.runners import Lengths
from quincunx.mcmc.settings import DEFAULT_TREE_DEPTH, Options
from quincunx.mcmc.vectorised.steps import Orders

_SHORTEST_STAGE = 6
_GROWTH = 1.5  # Of the trajectories so far, with each stage.
# Trajectories for fitting: of all chains together, and the bounds for each.
_FITTING = 800
_FEWEST_FITTING, _USUAL_MOST_FITTING, _MOST_FITTING = 40, 200, 1000
_TRYING = 100  # Of all chains together, in each of the last two stages.
_FEWEST_TRYING, _MOST_TRYING = 3, 25
_MOST_TRIES = 5
_TRYING_SHARE = 0.1  # Of a warm-up whose length is given.
_REVIEWED = 1024  # Draws of all chains together.
_FEWEST_REVIEWED, _MOST_REVIEWED = 8, 128
_FIRST_MAX_DEPTH = 3


@dataclass
class Stages(Lengths):
    """The fields are all that warm-up remembers outside the chains, their metric and frame."""

    fitting: int  # The trajectories up to the last fit.
    trying: int  # Those of each later stage.
    begun: int = 0  # Those before this stage.
    number: int = 0  # Of this stage.

    @classmethod
    def of(cls, options: Options) -> Self:
        if options.warmup is None:
            fitting = int(np.clip(_FITTING // options.chains, _FEWEST_FITTING, _USUAL_MOST_FITTING))
            trying = int(np.clip(_TRYING // options.chains, _FEWEST_TRYING, _MOST_TRYING))
        else:
            trying = min(math.ceil(_TRYING_SHARE * options.warmup), options.warmup // 2)
            fitting = options.warmup - 2 * trying
        return cls(fitting + 2 * trying, options.thin or 1, fitting, trying)

    @property
    def is_fitting(self) -> bool:
        return self.begun < self.fitting

    @property
    def pause(self) -> int:
        """The end of this stage."""
        if not self.is_fitting:
            return self.begun + self.trying
        end = max(self.begun + _SHORTEST_STAGE, int(_GROWTH * self.begun))
        return end if end + (end - self.begun) // 2 < self.fitting else self.fitting

    def window(self, chains: int) -> range:
        """The trajectories of this stage that are looked at."""
        most = min(max(_REVIEWED // chains, _FEWEST_REVIEWED), _MOST_REVIEWED)
        return range(max(self.begun, self.pause - most), self.pause)

    def orders(self, options: Options, target: float) -> Orders:
        """Early trees are short: it is cheaper to mend a poor metric than to make up for it."""
        early = _FIRST_MAX_DEPTH + self.number if self.is_fitting else options.max_tree_depth
        window, depth = self.window(options.chains), min(early, options.max_tree_depth)
        return Orders(window.start, window.stop, depth, False, self.is_fitting, target)

    def sampling_orders(self, options: Options, draws: int) -> Orders:
        depth = options.max_tree_depth
        may_refine = depth >= DEFAULT_TREE_DEPTH
        return Orders(self.warmup, self.length(draws), depth, may_refine, False, 0.0)

    def following(self, *, wants_more: bool) -> Self:
        """At the next stage. If this is the last of its kind, another may be added."""
        stages = replace(self, begun=self.pause, number=self.number + 1)
        longer = int(_GROWTH * self.fitting)
        if wants_more and self.pause == self.fitting and longer <= _MOST_FITTING:
            return replace(stages, warmup=self.warmup + longer - self.fitting, fitting=longer)
        if wants_more and self.pause == self.warmup < self.fitting + _MOST_TRIES * self.trying:
            return replace(stages, warmup=self.warmup + self.trying)
        return stages
