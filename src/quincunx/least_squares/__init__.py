"""Nonlinear least squares: residuals in, a minimum and its covariance out."""
