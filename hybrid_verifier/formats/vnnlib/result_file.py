"""The text of VNN-COMP's result file."""

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.formats.vnnlib.reader import Specification
from hybrid_verifier.network.network import Network
from hybrid_verifier.search.answer import Reason, Verdict


def report(
    verdict: str,
    reason: str | None,
    specification: Specification,
    network: Network,
    x: Floats | None,
) -> str:
    """A specification asserts the unsafe case, so a counterexample `x` satisfies it."""
    if x is not None:
        return "sat\n" + _assignment(specification, network, x)
    if verdict == Verdict.UNKNOWN and reason == Reason.TIMEOUT:
        return "timeout\n"
    return "unsat\n" if verdict == Verdict.VERIFIED else f"{verdict}\n"


def _assignment(specification: Specification, network: Network, x: Floats) -> str:
    """The counterexample `x` and the model's outputs there, as the file's version spells them."""
    variables = specification.variables
    flat = x.ravel()[np.argsort(specification.entries.ravel())]
    tensors = [(variables.input, flat), (variables.output, _outputs(network, x))]
    if variables.version == 1:
        pairs = (
            f"({variables.name_of(tensor, k)} {_decimal(value)})"
            for tensor, values in tensors
            for k, value in enumerate(values)
        )
        return "(" + "\n ".join(pairs) + ")\n"
    lines = []
    for tensor, values in tensors:
        lines.append(f"{tensor.name} {tensor.element} [{','.join(map(str, tensor.shape))}]")
        lines += map(_decimal, values)
    return "\n".join(lines) + "\n"


def _outputs(network: Network, x: Floats) -> Floats:
    from scipy.special import expit, log_softmax, softmax

    logits = network.logits(x)
    functions = {"softmax": softmax, "log_softmax": log_softmax, "sigmoid": expit}
    return functions[network.squashing](logits) if network.squashing else logits


def _decimal(value: float) -> str:
    """Reads back as the same float64, and has no exponent, which version 2 does not allow."""
    return np.format_float_positional(float(value), trim="0")
