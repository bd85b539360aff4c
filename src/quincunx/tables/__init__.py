"""Columns and frames of other libraries as NumPy arrays, without importing those libraries."""
