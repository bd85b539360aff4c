"""The statements that models are written with, and the handlers that give them meaning."""
