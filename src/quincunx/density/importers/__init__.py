"""Models and densities written for other libraries, restated as Quincunx models."""
