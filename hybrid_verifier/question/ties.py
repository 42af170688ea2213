"""A question about every run in some arithmetic, whose final sigmoid or softmax can make ties.

Far from zero, a sigmoid rounds different logits to one output. So does a softmax, far below the
largest. Where a property compares logits in place of those outputs, *guards* keep them from there.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from hybrid_verifier.arrays import Flags, Floats
from hybrid_verifier.network.network import Network, Squashing
from hybrid_verifier.network.program import Affine, Program, Term
from hybrid_verifier.network.roundoff import in_arithmetic
from hybrid_verifier.options import Arithmetic
from hybrid_verifier.question.conditions import LinearProperty
from hybrid_verifier.question.question import Question, Rival

_SIGMOID_REACH, _SOFTMAX_REACH = 9.0, 64.0
_SIGMOID_FLATNESS, _SOFTMAX_FLATNESS = 2**10, 4
"""Guards keep logits within the reach. There, rounding can take this many times as much from a
margin as `ending_of` allows where the function is steepest."""
_STEEPNESS = 64.0
"""Of a guard's margin, so that the attack turns to it only where it is about to fail."""


def covering(question: Question, arithmetic: Arithmetic, network: Network) -> Question:
    """The question about every run of `network` in that arithmetic. Guards are its last rivals."""
    assert question.prop is not None
    program, ending, logits = question.program, question.prop.ending, question.outputs
    guards: tuple[Rival, ...] = ()
    if arithmetic.unit and (final := network.squashing):
        width = network.softmax_width or logits.stop - logits.start
        of_labels = not isinstance(question.prop, LinearProperty)
        program, guards = _guarded(program, logits.start, logits.stop, final, width, of_labels)
        if guards:
            ending *= _SIGMOID_FLATNESS if final == "sigmoid" else _SOFTMAX_FLATNESS
    program = in_arithmetic(program, arithmetic, ending)
    return replace(question, program=program, rivals=question.rivals + guards)


def reported(question: Question, bounds: Floats) -> Floats:
    """From each rival's lower bound, those of the violations: at most 0 while a guard's is."""
    own, guards = np.split(bounds, [len(question.violations)])
    return own if (guards > 0).all() else np.minimum(own, 0)


@lru_cache(maxsize=64)
def _guarded(
    program: Program, start: int, stop: int, final: Squashing, width: int, of_labels: bool
) -> tuple[Program, tuple[Rival, ...]]:
    """The logits are the values from `start` to `stop`, and each softmax takes `width` of them."""
    *inner, margins = program.nodes
    assert isinstance(margins, Affine)
    larger, smaller = _compared(program, start, stop)
    if final == "sigmoid":
        blocks, reach = [(start, larger * 1.0), (start, smaller * -1.0)], _SIGMOID_REACH
    else:
        larger, smaller = larger.reshape(-1, width), smaller.reshape(-1, width)
        watched, unit = larger | smaller & (final == "log_softmax"), np.eye(width)
        # A softmax keeps its largest output apart, so a label that beats all others needs no guard.
        watched[of_labels & (larger.sum(1) == 1) & (larger | smaller).all(1)] = False
        blocks = [(start + n * width, unit[k] - unit) for n, k in np.argwhere(watched).tolist()]
        reach = _SOFTMAX_REACH
    used = np.flatnonzero([weight.reshape(width, -1).any(1) for _, weight in blocks])
    if not len(used):
        return program, ()
    first, count = margins.width, width * len(blocks)
    terms = (Term(first + k * width, at, _STEEPNESS * w) for k, (at, w) in enumerate(blocks))
    biases = [np.pad(bias, (0, count)) for bias in margins.biases]
    biases.append(np.pad(np.full(count, _STEEPNESS * reach), (first, 0)))
    margins = replace(
        margins, width=first + count, terms=(*margins.terms, *terms), biases=tuple(biases)
    )
    guards = (Rival(f"a tie by rounding ({k})", (first + k,), guard=True) for k in used.tolist())
    return replace(program, nodes=(*inner, margins)), tuple(guards)


def _compared(program: Program, start: int, stop: int) -> tuple[Flags, Flags]:
    """The logits that the property wants above another, and those that it wants below one."""
    larger, smaller = np.zeros((2, stop - start), bool)
    for node in program.nodes:
        # A softmax that is part of the program has an allowance of its own.
        for term in node.terms if isinstance(node, Affine) and node.place.gate != "softmax" else ():
            if start <= term.source < stop and term.weight.ndim == 2:
                rows = term.weight[np.count_nonzero(term.weight, axis=1) > 1]
                read = slice(term.source - start, term.sources.stop - start)
                larger[read] |= (rows > 0).any(0)
                smaller[read] |= (rows < 0).any(0)
    return larger, smaller
