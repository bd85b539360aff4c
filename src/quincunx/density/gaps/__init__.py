"""Missing values: left out where they are observations, and refused where they would matter."""
