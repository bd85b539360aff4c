"""Which engine runs with which settings on which posterior."""

OURS = "quincunx"

SEEDS = (1, 2, 3)
LONG_FIT = 10  # Seconds. After a fit that is longer, the other seeds are left out.
TIME_LIMIT = 150  # Seconds for one engine on one posterior.

SETTINGS = {
    OURS: ("default",),
    "cmdstan": ("diagonal", "dense"),
    "stanli": ("diagonal", "dense"),
    "numpyro": ("diagonal", "dense"),
    "nutpie": ("diagonal", "low rank"),
}

# Where a peer's setting has been measured at over five times behind the best peer in ESS per
# second. NumPyro's diagonal is never listed, as it is the yardstick for the time per step.
FAR_BEHIND = {
    ("cmdstan", "diagonal"): {"arK", "garch", "mixture", "radon", "irt_2pl", "diamonds"},
    ("cmdstan", "dense"): {"radon", "irt_2pl"},
    ("stanli", "diagonal"): {"arK", "garch", "mixture", "diamonds"},
    ("stanli", "dense"): {"radon", "irt_2pl"},
    ("nutpie", "diagonal"): {"arK", "garch", "hmm", "diamonds"},
    ("nutpie", "low rank"): {"garch", "irt_2pl"},
}

# Never run: each step would multiply by a matrix of 3,075 rows, learnt from under 1,000 draws.
IMPRACTICAL = {"dense": {"horseshoe"}}


def settings_to_run(posterior: str, engine: str, *, everything: bool) -> tuple[str, ...]:
    return tuple(
        setting
        for setting in SETTINGS[engine]
        if posterior not in IMPRACTICAL.get(setting, ())
        and (everything or posterior not in FAR_BEHIND.get((engine, setting), ()))
    )
