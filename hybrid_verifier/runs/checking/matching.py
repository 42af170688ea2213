"""Whether an accepted certificate is about what its row of results says."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.vnnlib.loading import load_with_property
from hybrid_verifier.formats.vnnlib.reader import OtherOutputsError, Specification, read_vnnlib
from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate
from hybrid_verifier.proof.checker.properties import ValueLimits, read_claim
from hybrid_verifier.proof.checker.words import sha256
from hybrid_verifier.question.conditions import avoiding
from hybrid_verifier.question.values import Values
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.asking.requirement import Requirement
from hybrid_verifier.runs.result import Result
from hybrid_verifier.verdicts import Verdict

_FAR = (-np.inf, np.inf)

Comparisons = Iterator[tuple[str, object]]
"""Each part of a claim by name, and whether it is the same in both."""


def stated(row: Result) -> Verdict | None:
    """What a certificate of the row has to establish. That of a radius is its lower end."""
    if row.radius_lower:
        return Verdict.VERIFIED
    if row.verdict == Verdict.FALSIFIED or (row.verdict == Verdict.VERIFIED and not _sought(row)):
        return row.verdict
    return None


def as_asked(row: Result, network: Network) -> Network:
    """A row of 0.1.0 has no `claim`. It is about the outputs as they are read, in one vector."""
    return network if row.claim else replace(network, per_step=False, ending_known=True)


def differences(row: Result, given: Certificate, network: Network) -> list[str]:
    """For a row of `verify`, `run` or `radius`."""
    return [part for part, same in _of_a_ball(row, given, network) if not same]


def differences_from_file(
    row: Result, given: Certificate, network: Network, model: Any, vnnlib: Path
) -> list[str]:
    """For a row of a VNN-LIB file, which is read again."""
    specification = _specification(given, network, model, vnnlib)
    if specification.digest != row.input_sha256:
        raise InputError(f"{vnnlib} has changed since the run: restore it, or verify it again.")
    (case, *others), proves = specification.cases, given.witness is None
    box = case.box.outer if proves else case.box.inner
    prop, ends = avoiding(network, box, case.unsafe).prop, (given.floor, given.ceiling)
    same = not others and np.array_equal(ends, (box.floor, box.ceiling))
    comparisons = [
        *_of_any(row, given),
        (
            "box",
            same
            and given.eps is None
            and np.array_equal(given.scale, box.scale)
            and not given.change,
        ),
        ("property", prop and read_claim(prop.entry()) == given.claim),
    ]
    return [part for part, same in comparisons if not same]


def _specification(given: Certificate, network: Network, model: Any, file: Path) -> Specification:
    with suppress(OtherOutputsError):
        return read_vnnlib(file, network)
    # The file numbers all of the model's outputs, and the certificate is about one of them.
    reading = {name: value for name, value in given.reading.items() if name != "output"}
    specification, networks, _ = load_with_property(model, file, reading)
    if networks[specification.part].unroll(len(given.center)).digest != given.network_sha256:
        raise InputError(f"{file} is about another output of the model than its certificate is.")
    return specification


def _sought(row: Result) -> bool:
    return row.radius_lower is not None


def _of_any(row: Result, given: Certificate) -> Comparisons:
    proves = given.witness is None
    yield "verdict", stated(row) == (Verdict.VERIFIED if proves else Verdict.FALSIFIED)
    yield "model", row.network_sha256 == given.network_sha256
    yield "arithmetic", not proves or (row.arithmetic or "real") == given.arithmetic


def _of_a_ball(row: Result, given: Certificate, network: Network) -> Comparisons:
    asked, change = row.question, given.change
    yield from _of_any(row, given)
    yield "input", row.input_sha256 == sha256(given.center)
    yield "norm", row.norm == given.norm
    radius, most = row.radius_lower if _sought(row) else row.eps, asked.get("max_frames")
    if "tokens" in change:
        swappable = np.not_equal(change["synonyms"], np.c_[change["tokens"]]).any(axis=1).sum()
        most = radius if _sought(row) else asked.get("max_words", swappable)
    else:
        yield "radius", radius == given.eps
    yield "number of frames or words", most == change.get("most")
    yield "synonyms", bool(asked.get("synonyms")) == ("tokens" in change)
    for name in ("fault", "state_eps", "standardise"):
        yield name.replace("_eps", "'s radius"), asked.get(name) == change.get(name)
    claim = _claim(row)
    region = claim.around(network, given.center)
    yield "clip", np.array_equal((region.floor, region.ceiling), (given.floor, given.ceiling))
    if asked["scaled"] and claim.scale is None:  # rows of the first release do not say by how much
        yield "frames", not given.scale[region.scale == 0].any()
    else:
        yield "frames or scale", np.array_equal(region.scale, given.scale)
    prop, checked = claim.prop(network, network.unroll(len(given.center))), given.claim
    entry = prop.entry()
    if isinstance(prop, Values) and isinstance(checked, ValueLimits):
        # The checker has seen to the clean outputs, which the rest of `change` is about.
        yield "change", list(prop.max_change or ()) == (checked.change or {}).get("limit", [])
        entry[checked.kind] |= {"change": checked.change, "clean_proof": checked.clean_proof}
    yield "property", read_claim(entry) == checked


def _claim(row: Result) -> Claim:
    """The row's question, but for the kind of change."""
    asked = {name: value for name, value in row.question.items() if value is not None}
    names = asked.keys() & {"frames", "scale", *(item.name for item in fields(Requirement))}
    said: dict[str, Any] = {
        k: tuple(asked[k]) if isinstance(asked[k], list) else asked[k] for k in names
    }
    label: Any = tuple(asked["labels"]) if "labels" in asked else row.label
    if "step_labels" in asked:
        label = np.zeros((asked["layout"][0], *np.shape(asked["step_labels"])[1:]), int)
        label[asked["steps"]] = asked["step_labels"]
    if clip := asked.get("clip"):  # JSON has null for an end that is open
        low, high = (np.array(end, float) for end in clip)
        said["clip"] = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    if ends := said.get("output_range"):
        said["output_range"] = [
            far if end is None else end for end, far in zip(ends, _FAR, strict=True)
        ]
    return Claim(**said | {"label": label})
