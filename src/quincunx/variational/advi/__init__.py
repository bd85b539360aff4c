"""Variational inference with a Gaussian, by maximising the ELBO on ever larger fixed samples."""
