"""How much does coaching raise SAT scores? Eight experiments, partially pooled.

The data are from Rubin (1981), "Estimation in parallel randomized experiments", Journal of
Educational Statistics 6(4): each school's estimated effect and its standard error.
"""

import quincunx as qx
from quincunx import distributions as dist

DATA = {
    "schools": ["A", "B", "C", "D", "E", "F", "G", "H"],
    "estimate": [28, 8, -3, 7, -1, 1, 18, 12],
    "standard_error": [15, 10, 16, 11, 9, 11, 10, 18],
}


def coaching(schools, estimate, standard_error):
    mu = qx.sample("mu", dist.Normal(0, 5))
    tau = qx.sample("tau", dist.HalfCauchy(5))
    with qx.plate("school", schools):
        effect = qx.sample("effect", dist.Normal(mu, tau))
        qx.sample("estimate", dist.Normal(effect, standard_error), obs=estimate)


if __name__ == "__main__":
    fit = qx.mcmc(coaching, DATA, seed=0)
    print(fit)
    beats = fit["effect"][..., 0] > fit["effect"][..., 2]
    print(f"\nThe probability that coaching does more at A than at C is {beats.mean():.2f}.")
