"""VNN-LIB text for tiny networks. Tests spell variables as version 1 does."""

import re


def box(low, high, size=6):
    """Each end is one number for all the inputs, or a number for each."""
    lows, highs = ([end] * size if not hasattr(end, "__len__") else end for end in (low, high))
    pairs = enumerate(zip(lows, highs, strict=True))
    return "(and " + " ".join(f"(>= X_{k} {a}) (<= X_{k} {b})" for k, (a, b) in pairs) + ")"


def text(assertions, version=1, steps=3, features=2, outputs=3):
    if version == 1:
        names = [f"X_{k}" for k in range(steps * features)] + [f"Y_{k}" for k in range(outputs)]
        return "".join(f"(declare-const {name} Real)\n" for name in names) + assertions
    assertions = re.sub(r"Y_(\d+)", r"Y[0,\1]", assertions)
    assertions = re.sub(
        r"X_(\d+)", lambda x: "X[0,{},{}]".format(*divmod(int(x[1]), features)), assertions
    )
    return (
        "(vnnlib-version <2.0>)\n(declare-network f\n"
        f"  (declare-input X float32 [1,{steps},{features}])\n"
        f"  (declare-output Y float32 [1,{outputs}]))\n{assertions}"
    )
