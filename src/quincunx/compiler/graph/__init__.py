"""The tensor graph: typed, interned nodes with structured loops."""
