"""Gibbs, slice and Metropolis steps for the discrete sites that are not summed out."""
