"""Which engine runs with which settings on which posterior."""

OURS = "quincunx"

SEEDS = (1, 2, 3)
LONG_FIT = 10  # Seconds. After a fit that is longer, the other seeds are left out.
TIME_LIMIT = 90  # Seconds for one engine on one posterior.

SETTINGS = {
    OURS: ("default",),
    "cmdstan": ("diagonal", "dense"),
    "stanli": ("diagonal", "dense"),
    "numpyro": ("diagonal", "dense"),
    "nutpie": ("diagonal", "low rank"),
}

# The peers' settings that have been measured at over five times behind the best peer in ESS per
# second, or stopped after running for so long that they must be. NumPyro's diagonal stays wherever
# it takes seconds, as it is the yardstick for the time per step.
FAR_BEHIND = {
    "eight_schools": {"cmdstan diagonal", "cmdstan dense"},
    "arK": {"cmdstan diagonal", "stanli diagonal", "nutpie diagonal"},
    "garch": {
        *("cmdstan diagonal", "cmdstan dense", "stanli diagonal"),
        *("nutpie diagonal", "nutpie low rank"),
    },
    "hmm": {"cmdstan diagonal", "nutpie diagonal"},
    "mixture": {"cmdstan diagonal", "cmdstan dense", "stanli diagonal"},
    "wells": {"cmdstan diagonal", "stanli diagonal", "nutpie diagonal"},
    "radon": {"cmdstan diagonal", "cmdstan dense", "stanli dense", "numpyro dense"},
    "irt_2pl": {
        *("cmdstan diagonal", "cmdstan dense", "stanli dense"),
        *("numpyro dense", "nutpie low rank"),
    },
    "diamonds": {
        *("cmdstan diagonal", "cmdstan dense", "stanli diagonal"),
        *("numpyro diagonal", "numpyro dense", "nutpie diagonal"),
    },
    "centred_schools": {"cmdstan diagonal", "cmdstan dense"},
    "lynx_hare": {"numpyro diagonal"},
    "election88": {"numpyro dense", "nutpie diagonal"},
    "capture": {"stanli dense", "nutpie low rank"},
    "correlated_slopes": {"stanli dense", "numpyro dense", "nutpie low rank"},
    "volatility": {"stanli dense", "numpyro dense", "nutpie diagonal", "nutpie low rank"},
}

# Never run: each step would multiply by a matrix of 3,075 rows, learnt from under 1,000 draws.
IMPRACTICAL = {"dense": {"horseshoe"}}


def settings_to_run(posterior: str, engine: str, *, everything: bool) -> tuple[str, ...]:
    return tuple(
        setting
        for setting in SETTINGS[engine]
        if posterior not in IMPRACTICAL.get(setting, ())
        and (everything or f"{engine} {setting}" not in FAR_BEHIND.get(posterior, ()))
    )
