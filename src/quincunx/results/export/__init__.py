"""A fit in other forms: ArviZ's tree, its plots, and a file."""
