"""The calls that fit a model. Each joins a density, an algorithm and the results."""
