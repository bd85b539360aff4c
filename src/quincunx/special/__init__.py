"""Special functions that JAX lacks or gets wrong, with derivatives in every argument."""

from quincunx.special.elementary import log1mexp, log1pmx
from quincunx.special.incomplete_beta import (
    beta_quantile,
    betainc,
    betaincc,
    betainccinv,
    betaincinv,
    log_beta_tails,
    log_betainc,
    log_betaincc,
)
from quincunx.special.incomplete_gamma import (
    gamma_log_quantile,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    log_gamma_tails,
    log_gammainc,
    log_gammaincc,
)
from quincunx.special.log_gamma import log_beta, log_gamma_ratio, stirling_error, trigamma
from quincunx.special.normal import log_ndtr, ndtri_exp

__all__ = [
    "beta_quantile",
    "betainc",
    "betaincc",
    "betainccinv",
    "betaincinv",
    "gamma_log_quantile",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "log1mexp",
    "log1pmx",
    "log_beta",
    "log_beta_tails",
    "log_betainc",
    "log_betaincc",
    "log_gamma_ratio",
    "log_gamma_tails",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "ndtri_exp",
    "stirling_error",
    "trigamma",
]
