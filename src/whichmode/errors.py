"""The one error that users see."""


class InputError(ValueError):
    """Bad usage or unreadable input. The message names the cause; the command line exits with 2."""
