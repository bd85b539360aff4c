from quincunx.probability.families.multivariate import MultivariateNormal

__all__: list[str] = ["MultivariateNormal"]
