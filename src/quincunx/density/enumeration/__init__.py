"""Summing finite discrete latent variables out of a log density, and drawing them again."""
