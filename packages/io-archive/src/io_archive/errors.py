"""The one error that the readers raise."""


class FormatError(ValueError):
    """A file is not what it should be. The message names the cause and the fix."""
