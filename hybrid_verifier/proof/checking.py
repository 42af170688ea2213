"""`check`: a certificate's claim, proved again from the model alone."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats import expected, models
from hybrid_verifier.formats.examples import of_record
from hybrid_verifier.formats.files import existing_file
from hybrid_verifier.formats.reading import Reading
from hybrid_verifier.limits import CERTIFICATE_BYTES
from hybrid_verifier.network.held import Held
from hybrid_verifier.network.network import Network
from hybrid_verifier.proof.certificate import Certificate, read_certificate
from hybrid_verifier.proof.checker import words
from hybrid_verifier.proof.checker.cases import follow_cases
from hybrid_verifier.proof.checker.claim import ANOTHER_MODEL, front_of, margins_of
from hybrid_verifier.proof.checker.clean import check_clean_outputs
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.replay import replay

_Established = Literal["verified", "falsified"]
_OF_THE_RUN = ("output", "initial_state")
_HELD = "held"
"""The entry of a certificate's reading that has the input's padding and static features."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Checked:
    """Its text says what was proved, or why nothing was. A proof is true and a rejection false.

    `verdict` is what an accepted certificate establishes, and `reason` why another was rejected.
    """

    verdict: _Established | None
    reason: str | None
    lines: tuple[str, ...]
    certificate: Certificate
    network: Network | None = None
    """The model as it was read, if the certificate was accepted."""

    @property
    def x(self) -> Floats:
        """The input that the certificate is about, `[steps, features]`."""
        return self.certificate.center

    @property
    def arithmetic(self) -> str:
        return self.certificate.arithmetic

    @property
    def accepted(self) -> bool:
        return self.verdict is not None

    def __bool__(self) -> bool:
        if self.verdict == "falsified":
            raise TypeError(
                "The certificate is accepted and refutes its claim, so it is neither true nor "
                "false: test `.verdict` or `.accepted`."
            )
        return self.accepted

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def __repr__(self) -> str:
        return f"<Checked: {self.lines[0]}>"


def check(
    certificate: Certificate | bytes | str | os.PathLike[str], model: Any, **reading: Any
) -> Checked:
    """Checks a certificate, as a file or as a result's bytes, with none of the search's code.

    `model` is a file or what `load` returned. A file is read with the flags that the certificate
    records, and `load`'s keywords override them. What is not a certificate raises `InputError`.
    """
    given = _read(certificate)
    said = {name: value for name, value in reading.items() if value is not None}
    reading_file = expected.is_path(model)
    taken = _taken_from(given, said) if reading_file else {}
    try:
        if "expect" in said or isinstance(model, Network):
            network = expected.load(model, **taken | said)
        elif not reading_file:
            network = _traced(model, Reading(**said), given)
        else:
            network, found = _matching(model, Reading(**taken | said), given)
            taken = {name: value for name, value in found.given().items() if name not in said}
        return _accepted(given, _holding(network, given), Reading(**taken))
    except Rejected as rejection:
        lines = f"Rejected: {rejection}.", "Nothing is proved."
        return Checked(verdict=None, reason=str(rejection), lines=lines, certificate=given)


def _matching(model: Any, reading: Reading, given: Certificate) -> tuple[Network, Reading]:
    """The model, with what nobody says of it chosen so that it is the certificate's."""
    steps, digest = len(given.center), given.network_sha256
    if models.is_traced(model, reading):
        return _traced(model, reading, given), reading
    try:
        return models.matching(model, reading, steps, digest, given.reading.get(_HELD, "")), reading
    except ChoiceError as open_choice:
        for choice in open_choice.choices if open_choice.option in _OF_THE_RUN else ():
            with suppress(InputError, Rejected):
                found = _matching(model, replace(reading, **{open_choice.option: choice}), given)
                if _holding(found[0], given).unroll(steps).digest == digest:
                    return found
        raise Rejected(ANOTHER_MODEL) from None


def _traced(model: Any, reading: Reading, given: Certificate) -> Network:
    """A `forward` may take lengths or not, and an input without padding does not show which."""
    try:
        held = Held.read(given.reading.get(_HELD, ""))
    except InputError:
        raise Rejected(ANOTHER_MODEL) from None
    for lengths in (held.length is not None, held.length is None):
        example = of_record(given.center.shape, held, lengths)
        network = models.load(model, example=example, **reading.given())
        if _holding(network, given).unroll(len(given.center)).digest == given.network_sha256:
            break
    return network


def _holding(network: Network, given: Certificate) -> Network:
    try:
        return models.held_as(network, given.reading.get(_HELD, ""))
    except InputError:
        raise Rejected(ANOTHER_MODEL) from None


def _taken_from(given: Certificate, said: dict[str, Any]) -> dict[str, Any]:
    """The certificate's flags that the user leaves to it. It may name no code and no file."""
    taken = {name: value for name, value in given.reading.items() if name not in (*said, _HELD)}
    if "module" in taken:
        raise InputError(
            f"The certificate's model was read from the class {taken['module']!r}, and no code is "
            "run on a certificate's word: name the class yourself, with --module FILE.py:NAME."
        )
    if said.keys() & {"module", "expect"}:
        return {name: taken[name] for name in taken.keys() & {*_OF_THE_RUN, "ignore"}}
    return taken


def _read(certificate: object) -> Certificate:
    if isinstance(certificate, Certificate):
        return certificate
    if isinstance(certificate, bytes):
        return read_certificate(certificate, "The certificate")
    if not isinstance(certificate, str | os.PathLike):
        raise InputError(
            "No certificate is given: verify with certify=True, and give its result's."
        )
    path = existing_file(certificate, CERTIFICATE_BYTES)
    if path.suffix == ".npy":
        raise InputError(
            f"{path} holds an input without its question: verify with --certify, and check the "
            ".hvc file that the result names."
        )
    return read_certificate(path.read_bytes(), str(path))


def _accepted(given: Certificate, network: Network, taken: Reading) -> Checked:
    front = front_of(given, network)
    margins = margins_of(given, network, front)
    verdict: _Established = "verified" if given.witness is None else "falsified"
    if skipped := network.maskable(*front.received_box(given.witness)):
        raise Rejected(f"frame {skipped[0]} can equal the mask value, and would be skipped")
    check_clean_outputs(given, network)
    runs = "" if given.arithmetic == "real" else f", and every {given.arithmetic} run of it"
    if given.witness is None:
        extent = follow_cases(front.hull(), margins)
        heading = "Accepted: verified. The claim holds on the whole region."
        work = f"rivals {len(margins.rivals):,}, {extent}"
    else:
        replay(front, given.witness, margins)
        heading = "Accepted: falsified. The claim FAILS at an input of the region."
        work = "the counterexample, replayed without rounding error"
    outputs = network.unroll(len(given.center)).nodes[-1].width
    lines = (
        heading,
        f"Claim:   {given.claim.words(outputs, network.squashing)}",
        f"Region:  {front.change.words(given)}",
        f"Input:   SHA-256 {words.sha256(given.center)}",
        *[f"With:    {network.held.recorded()}"] * bool(network.held.recorded()),
        f"Model:   {'; '.join(network.describe())}",
        *[f"Read as: {taken}, on the certificate's word"] * bool(taken.given()),
        f"Covers:  the real-valued model{runs}",
        f"Checked: {work}",
    )
    return Checked(verdict=verdict, reason=None, lines=lines, certificate=given, network=network)
