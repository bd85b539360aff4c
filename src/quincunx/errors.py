"""Everything raised for a user's mistake."""


class QuincunxError(Exception):
    """The base of every error that Quincunx raises on purpose."""


class ModelError(QuincunxError):
    """A model, or the data given to it, cannot be used as written."""


class ValidationError(QuincunxError, ValueError):
    """A parameter or an observation is outside the values that its distribution allows."""
