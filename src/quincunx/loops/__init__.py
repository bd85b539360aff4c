"""Control flow that finds its own types. It knows no statistics."""
