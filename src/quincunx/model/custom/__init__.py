"""Distributions that are defined by a program which simulates them.

`program` records the function once and `batches` decides which axes are a batch. For the density,
`graph` reads the recording, and `solver` carries a value back through it to the draws.
"""
