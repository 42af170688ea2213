"""Makes a network of a checkpoint and of what the user says, and asks for whatever is left open."""

from dataclasses import replace

from hybrid_verifier.errors import ChoiceError, InputError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.between import OPEN, between, ending, is_for_each
from hybrid_verifier.formats.pytorch.checkpoint import Checkpoint, is_among
from hybrid_verifier.formats.pytorch.forward import Forward, require_complete
from hybrid_verifier.formats.pytorch.members import Members, members_of
from hybrid_verifier.formats.pytorch.ordering import (
    Chain,
    attends,
    named,
    names,
    only_order,
    orders,
)
from hybrid_verifier.formats.pytorch.parts import Part, group
from hybrid_verifier.formats.pytorch.scalers import pairs
from hybrid_verifier.formats.pytorch.spelling import SOFTMAXES, spelled
from hybrid_verifier.formats.reading import READOUTS, Reading, flag, split
from hybrid_verifier.formats.states import starting
from hybrid_verifier.network.network import Network, precision_of

_METADATA = {"activation": "nonlinearity"} | {
    field: field
    for field in ("readout", "head_activation", "final_activation", "norm_eps", "order", "ignore")
}
"""The key of a safetensors file's metadata that stands in for each field of `Reading`."""


class StateDict:
    """A checkpoint's modules. `reading` is what the user says, with what the metadata adds."""

    def __init__(self, checkpoint: Checkpoint, reading: Reading) -> None:
        self.checkpoint, self.reading = checkpoint, _with_metadata(reading, checkpoint.metadata)
        self.parts = group(checkpoint, self.reading)
        _require_applicable(self.reading, self.parts, checkpoint.metadata.get("cell"))
        used, ignored = (
            {key for part in self.parts for key in part.keys},
            split(self.reading.ignore),
        )
        self._buffers = {
            key: tensor
            for key, tensor in checkpoint.tensors.items()
            if key not in used and not is_among(key, ignored)
        }
        self._arrays = checkpoint.statistics | self._buffers
        self.scalers = list(pairs(self._arrays))

    def network(self, **more: str | None) -> Network:
        """For the reading, with `more` said of the order, the functions and what to ignore."""
        reading = replace(self.reading, **more)
        chain = self.chain(reading)
        said = [*split(reading.ignore), *chain[0].keys * (chain[0].kind == "scaler")]
        self.checkpoint.refuse_beside(said)
        if left := [pair for pair in pairs(self._buffers) if not {*pair} <= {*said}]:
            order = f"standardise:{':'.join(left[0])},{names(chain[chain[0].kind == 'scaler' :])}"
            raise ChoiceError(
                f"The file holds {listed(left[0])}, and does not say how they are used: let "
                "--expect FILE show it, or give the model's class with --module FILE.py:NAME. If "
                f"forward starts with (x − mean) / scale, add --order {shown(order, 200)}. If it "
                f"does not use them, add --ignore {shown(','.join(left[0]))}.",
                "order",
                (order,) * (order != reading.order),
            )
        members = members_of(chain, self.checkpoint.modules, split(reading.ignore))
        each = between(chain, members, reading.head_activation)
        readout = reading.readout or ("steps" if attends(chain) else OPEN)
        forward = Forward(chain, readout, each, ending(chain, members, reading))
        require_complete(forward)
        # A file that records its readout records the whole line.
        known = bool(reading.final_activation) or self._records_ending
        softmaxes = [name for name in members.loose.values() if name in SOFTMAXES]
        if softmaxes and not (reading.final_activation or forward.ending):
            forward = replace(forward, ending=(softmaxes[0],))
        else:
            known |= bool(forward.ending) or is_for_each(chain, reading.head_activation)
        _require_all_used(forward, members, split(reading.ignore))
        precision = precision_of(*(tensor.dtype for tensor in self.checkpoint.tensors.values()))
        network = replace(forward.network(), ending_known=known, precision=precision)
        return starting(reading.initial_state, network)

    def metadata(self) -> dict[str, str]:
        """What a safetensors file must record to be read in the same way, and no more surely."""
        order = ",".join(part.name for part in self.chain(self.reading))
        said = replace(self.reading, order=self.reading.order or order).given()
        known = self.reading.final_activation or self._records_ending
        recorded = {key: said[field] for field, key in _METADATA.items() if field in said}
        return recorded if known else recorded | {"ending": "unknown"}

    @property
    def _records_ending(self) -> bool:
        metadata = self.checkpoint.metadata
        return "readout" in metadata and metadata.get("ending") != "unknown"

    def chain(self, reading: Reading) -> Chain:
        if reading.order:
            return named(self.parts, reading.order, self._arrays)
        defined = tuple(self.parts) if self.checkpoint.ordered else None
        return only_order(orders(self.parts, reading), defined, reading.readout)


def _with_metadata(reading: Reading, metadata: dict[str, str]) -> Reading:
    def plain(text: object) -> str:
        return ",".join(split(str(text))).lower()

    stated = {field: metadata[key] for field, key in _METADATA.items() if metadata.get(key)}
    for field, value in stated.items():
        if plain(getattr(reading, field) or value) != plain(value):
            raise InputError(f"The file records {flag(field)} {shown(value)}: leave out that flag.")
    reading = replace(reading, **stated)
    if reading.readout is not None and plain(reading.readout) not in READOUTS:
        raise InputError(
            f"The readout {shown(reading.readout)!r} is unknown: use {listed(READOUTS)}."
        )
    return replace(reading, readout=reading.readout and plain(reading.readout))


def _require_applicable(reading: Reading, parts: list[Part], cell: str | None) -> None:
    """Whatever is said must be about something that the file holds."""
    kinds = sorted({part.kind for part in parts if part.levels})
    if cell is not None and cell.strip().lower() not in kinds:
        raise InputError(
            f"The metadata says that the cell is {shown(cell)!r}, and the weights say "
            f"{listed(kinds)}: correct the metadata."
        )
    if "rnn" not in kinds and spelled(reading.activation or "tanh") != "tanh":
        raise InputError(
            "torch's LSTM and GRU always use tanh: leave out --activation or the metadata's "
            "nonlinearity (--head-activation is for dense layers)."
        )
    if reading.output not in (None, "*", "0", 0):
        raise InputError("A stack of layers has one output: leave out --output.")
    if reading.initial_state is not None and any(part.start for part in parts):
        raise InputError("The file stores its initial state: leave out --initial-state.")


def _require_all_used(forward: Forward, members: Members, ignored: list[str]) -> None:
    """A member of a pickled module is there to be used, with the attributes that it has."""
    placed = [f for k, f in enumerate(forward.between) if k not in members.after]
    used = {*placed, *forward.ending[len(members.ending) :], forward.readout, *SOFTMAXES}
    if left := {name: what for name, what in members.loose.items() if what not in used}:
        layers = listed(part.name for part in forward.chain)
        raise ChoiceError(
            f"The module holds {listed(f'{name} ({what})' for name, what in left.items())}, which "
            f"{forward.lines()[1]} does not use. Let --expect FILE find its place, or give it with "
            f"--readout, --final-activation, or --head-activation with {len(forward.chain)} names, "
            f"for what follows each of {layers}. If forward does not use it, add --ignore "
            f"{shown(','.join(left))}.",
            "ignore",
            (",".join([*ignored, *left]),),
        )
