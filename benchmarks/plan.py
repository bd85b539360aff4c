"""Which engine runs with which settings on which posterior."""

OURS = "quincunx"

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

# Stands in for NumPyro's diagonal where one full fit takes minutes. It gives the time per step
# and nothing else.
CUT_SHORT = "diagonal, cut short"
TOO_SLOW_IN_FULL = {("numpyro", "diagonal"): {"diamonds"}}


def settings_to_run(posterior: str, engine: str, *, everything: bool) -> tuple[str, ...]:
    practical = tuple(x for x in SETTINGS[engine] if posterior not in IMPRACTICAL.get(x, ()))
    if everything:
        return practical
    return tuple(
        CUT_SHORT if posterior in TOO_SLOW_IN_FULL.get((engine, setting), ()) else setting
        for setting in practical
        if posterior not in FAR_BEHIND.get((engine, setting), ())
    )
