"""Doing once the work of a log density that depends only on the data."""
