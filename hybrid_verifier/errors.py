"""The errors that callers can act on. Each message names the cause and the fix."""


class VerifierError(Exception):
    """The root of every error that this package raises on purpose."""


class InputError(VerifierError, ValueError):
    """A file, an array or an option is not usable as given."""


class UnsupportedModelError(InputError):
    """The model holds something that cannot be verified, or is past a stated limit."""


class ChoiceError(InputError):
    """The model's file leaves open what `option`, a field of `Reading`, says: one of `choices`."""

    def __init__(self, message: str, option: str = "", choices: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.option, self.choices = option, choices
