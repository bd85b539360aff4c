"""Approximations to a density, and importance sampling to judge them, on flat vectors only."""
