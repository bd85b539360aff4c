"""The GPU tests, and vectorised chains beside NumPyro's and BlackJAX's. See `__main__.py`."""
