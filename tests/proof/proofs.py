"""Certificates of tiny questions, and ways to take them apart."""

import io
import json
import zipfile
from dataclasses import replace
from functools import cache

import numpy as np

import tiny
from hybrid_verifier.network import activations
from hybrid_verifier.options import Options
from hybrid_verifier.proof.certificate import StepKind, read_certificate
from hybrid_verifier.proof.writing import certificate, refutation
from hybrid_verifier.question.robustness import region_around, robustness
from hybrid_verifier.search.decide import decide

X = np.array([[0.5, -1, 0.25], [1, 0.125, -0.75], [-0.5, 0.875, -1]])
CURVES = [
    *(activations.RELU, activations.Rectifier(0.1), activations.HARD_SIGMOID),
    *(activations.TANH, activations.SIGMOID, activations.SOFTPLUS, activations.Softplus(7.3)),
    *(activations.ELU, activations.Elu(1.7), activations.Elu(0.3), activations.GELU),
    *(activations.GELU_TANH, activations.SILU, activations.SQUARE, activations.InverseRoot(1e-3)),
]


def network(kind="relu", seed=0, classes=3):
    return tiny.network(seed, kind, features=3, units=4, classes=classes)


def answer(question, **options):
    return decide(question, Options.of(solver="scip", device="cpu", **options))


def edge(pose, halvings=7):
    """Questions near the largest radius that a few splits prove, and at one that is falsified."""
    low, high, broken = 0.0, 4.0, None
    for _ in range(halvings):
        eps = (low + high) / 2
        verdict = answer(pose(eps), mode="refine", depth=4).verdict
        low, high = (eps, high) if verdict == "verified" else (low, eps)
        broken = pose(eps) if verdict == "falsified" else broken
    return pose(low), broken


def written(question, **options):
    found = answer(question, certify=True, **options)
    if found.witness:
        return refutation(question, found.witness.x, {})
    return certificate(question, found.transcript, {})


@cache
def at_the_edge(kind="relu", norm="inf"):
    """A network, a proof that splits, and a refutation at a larger radius."""
    for seed in range(20):
        model = network(kind, seed)
        safe, broken = edge(lambda eps, model=model: robustness(model, region_around(X, eps, norm)))
        proof = opened(written(safe, mode="refine", depth=4))
        if broken and len(where(proof, StepKind.SPLIT)):
            return model, proof, opened(written(broken))
    raise AssertionError("no proof needed a split")


def opened(content):
    return read_certificate(content, "The certificate")


def where(proof, *kinds):
    return np.flatnonzero(np.isin(proof.steps["kind"], kinds))


def without(proof, steps):
    """The certificate with these steps, and their multipliers, taken out."""
    kept = np.ones(len(proof.steps), bool)
    kept[steps] = False
    bounds = where(proof, StepKind.LOWER, StepKind.UPPER)
    lines, limits = (kept[bounds].repeat(proof.steps[n][bounds]) for n in ("count", "limits"))
    return replace(
        proof, steps=proof.steps[kept], lines=proof.lines[lines], limits=proof.limits[limits]
    )


def changed(proof, table, column, at, change):
    records = getattr(proof, table).copy()
    records[column][at] = change(records[column][at])
    return replace(proof, **{table: records})


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_header(content, **entries):
    members = members_of(content)
    return zipped(members | {"claim.json": json.dumps(json.loads(members["claim.json"]) | entries)})
