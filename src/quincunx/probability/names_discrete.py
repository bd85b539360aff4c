from quincunx.probability.families.discrete import Bernoulli, Binomial, Categorical, Poisson

__all__: list[str] = ["Bernoulli", "Binomial", "Categorical", "Poisson"]
