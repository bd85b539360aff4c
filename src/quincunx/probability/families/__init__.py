"""The named distributions, in small files of related families."""
