"""Coordinates in which hierarchies have no funnel, which warm-up learns for the sampler."""
