"""The exception type of every user-facing error."""


class SkysweepError(Exception):
    """Invalid input or state. The message names the cause and, if there is one, the remedy.

    Attributes
    ----------
    args : tuple of str
        The message, which the command line prints without a traceback.

    Examples
    --------
    >>> str(SkysweepError("top must be at least 1, got 0."))
    'top must be at least 1, got 0.'
    """
