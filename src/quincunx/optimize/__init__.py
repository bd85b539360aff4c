"""Finding the mode of a density, on flat vectors only."""
