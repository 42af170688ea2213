"""The errors that callers can act on. Each message names the cause and the fix."""


class VerifierError(Exception):
    """The root of every error that this package raises on purpose."""


class InputError(VerifierError, ValueError):
    """A file, an array or an option is not usable as given."""


class UnsupportedModelError(InputError):
    """The model holds something that cannot be verified, or is past a stated limit."""
