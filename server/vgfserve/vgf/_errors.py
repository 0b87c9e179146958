"""The one error of this package."""


class VgfFormatError(ValueError):
    """The bytes are not a model that can be read, or the tables to be written break a rule."""
