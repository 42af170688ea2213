"""Every stated limit on what is read and unrolled. docs/limits.md lists them."""

from dataclasses import dataclass

from hybrid_verifier.errors import InputError, UnsupportedModelError


@dataclass(frozen=True)
class Limit:
    """The `most` of some `unit` that is accepted, and the `fix` for having more."""

    most: int
    unit: str
    fix: str
    error: type[InputError] = UnsupportedModelError

    def check(self, amount: int, subject: str) -> None:
        if amount > self.most:
            raise self.error(
                f"{subject} is past the limit of {self.most:,} {self.unit}: {self.fix}."
            )


_SMALLER = "verify a smaller model"
_SHORTER = "verify shorter sequences or a smaller model"
_ALONE = "save the model alone"

MODEL_BYTES = Limit(2**30, "bytes", _ALONE)
UNPACKED_BYTES = Limit(2**31, "bytes once unpacked", "save only what is to be verified", InputError)
TABLE_BYTES = Limit(2**29, "bytes of text", "split it, or save arrays as .npy", InputError)
DESCRIPTION_BYTES = Limit(2**24, "bytes of description", _SMALLER)
PICKLE_INSTRUCTIONS = Limit(2_000_000, "pickle instructions", "save the tensors alone", InputError)
NESTING = Limit(32, "levels of nesting", _ALONE)
ENTRIES = Limit(100_000, "entries", _ALONE)

WEIGHTS = Limit(100_000_000, "weights", _SMALLER)
LAYERS = Limit(256, "layers", _SMALLER)
UNITS = Limit(1_000_000, "values in one frame or layer", _SMALLER)
STEPS = Limit(10_000, "steps", "verify shorter sequences")
VALUES = Limit(50_000_000, "values", _SHORTER)
NODES = Limit(200_000, "operations", _SHORTER)
BOUNDED_VALUES = Limit(10_000_000, "values that can be bounded in memory", _SHORTER)
"""The attack takes 320 bytes a value."""
CROWN_VALUES = Limit(1_000_000, "values for backward bounds", "leave the method to the verifier")
"""A tile takes up to 1.5 kB a value."""

_SPLIT = "split the property into several"

PROPERTY_BYTES = Limit(2**24, "bytes of VNN-LIB", _SPLIT, InputError)
PROPERTY_NESTING = Limit(64, "nested parentheses", "flatten the property", InputError)
PROPERTY_ENTRIES = Limit(1_000_000, "entries in a declared tensor", _SHORTER, InputError)
PROPERTY_TERMS = Limit(2_000_000, "comparisons once multiplied out", _SPLIT, InputError)
DIGITS = Limit(1_000, "digits in a number", "round it", InputError)
BOXES = Limit(10_000, "boxes of inputs", _SPLIT, InputError)
ALTERNATIVES = Limit(100_000, "ways to violate a property", _SPLIT, InputError)
COEFFICIENTS = Limit(4_000_000, "conditions times outputs", _SPLIT, InputError)

_EASIER = "certify a smaller radius"

CERTIFICATE_BYTES = Limit(2**31, "bytes of certificate", _EASIER, InputError)
CLAIM_BYTES = Limit(2**26, "bytes of a certificate's claim", _SPLIT, InputError)
OPEN_INTERVALS = Limit(2**26, "intervals in open leaves", _EASIER, InputError)
FORWARD_MATRIX = Limit(2**25, "entries in a matrix of a forward step", _SMALLER, InputError)
FORWARD_HELD = Limit(2**28, "entries that a forward step holds", _SHORTER, InputError)


def check_unrolled(values: int, nodes: int) -> None:
    VALUES.check(values, "The unrolled model")
    NODES.check(nodes, "The unrolled model")
