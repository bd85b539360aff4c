"""Nonlinear least squares beside Ceres and SciPy."""
