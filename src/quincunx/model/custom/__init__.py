"""Distributions that are defined by a program which simulates them.

Start at `distribution`, which holds `CustomDist`. Its work has four stages:

1. Recording. `program` traces the function for one member of the batch, with its draws tagged by
   `markers`. `parameters` and `batches` decide what a member is. Recordings with the same
   `fingerprint` share compiled code. Simulation needs no more than this.
2. Reading. `graph` turns the recording into `nodes`. It follows single elements through indexing
   (`folding`) and scans (`histories`), and recognises `idioms`. `facts` finds each node's bounds
   and kind of randomness, from which `supports` follow.
3. Solving. `density` hands a value to the `solver`, which carries `evidence` back to the draws:
   through bijections (`smooth`, `curves`), censoring, binning and choices (`lossy`), and scans
   (`recurrences`, `stepping`). `values` holds what is known so far, in `pieces`. `scoring` enters
   each draw's terms in the `ledger`. Evidence that cannot go on is a refusal.
4. Sampling a latent site. `latent` runs the graph forwards from the draws' unconstrained values.
"""
