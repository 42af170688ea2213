"""The text of VNN-COMP's result file."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.vnnlib.reader import Specification
from hybrid_verifier.network.network import Network, squashed
from hybrid_verifier.search.answer import Reason, Verdict


def report(
    verdict: str,
    reason: str | None,
    specification: Specification,
    networks: Sequence[Network],
    x: Floats | None,
) -> str:
    """A specification asserts the unsafe case, so a counterexample `x` satisfies it."""
    if x is not None:
        return "sat\n" + _assignment(specification, networks, x)
    if verdict == Verdict.UNKNOWN and reason == Reason.TIMEOUT:
        return "timeout\n"
    return "unsat\n" if verdict == Verdict.VERIFIED else f"{verdict}\n"


def _assignment(specification: Specification, networks: Sequence[Network], x: Floats) -> str:
    """The counterexample `x` and the model's outputs there, as the file's version spells them."""
    variables = specification.variables
    flat = x.ravel()[np.argsort(specification.entries.ravel())]
    y = np.concatenate([squashed(network.logits(x), network.squashing) for network in networks])
    values = map(_decimal, (*flat, *y[specification.outputs]))
    if variables.version == 1:
        pairs = (f"({variables.name_of(k)} {value})" for k, value in enumerate(values))
        return "(" + "\n ".join(pairs) + ")\n"
    lines = []
    for tensor in (variables.input, *variables.outputs):
        lines.append(f"{tensor.name} {tensor.element} [{','.join(map(str, tensor.shape))}]")
        lines += islice(values, tensor.size)
    return "\n".join(lines) + "\n"


def _decimal(value: float) -> str:
    """Reads back as the same float64, and has no exponent, which version 2 does not allow."""
    return np.format_float_positional(float(value), trim="0")
