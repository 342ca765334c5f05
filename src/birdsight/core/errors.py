"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Bad input or usage. The message names the file or camera and the cause, in a few plain lines."""
