"""One adapter per engine. Each module has:

`compile_model(name, data)`, which returns `sample(setting, seed, brief=False) -> Fit`. A brief fit
is as short as it can be while doing whatever the engine leaves to its first call.
For `scaling.py`, `compile_gradient(name, data)` returns a function that evaluates one gradient.
"""

import os
from dataclasses import dataclass

import numpy as np

CHAINS = 4
DRAWS = 1000
BRIEF = 10  # The iterations of warm-up, and the draws, in a brief fit.


@dataclass(frozen=True)
class Fit:
    seconds: float  # Wall time of warm-up and sampling.
    steps: int  # Leapfrog steps of all chains, warm-up included.
    divergences: int  # Among the draws that are kept.
    draws: dict[str, np.ndarray]  # By site: (chain, draw, ...).


def cores_in_use() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(CHAINS, available)
