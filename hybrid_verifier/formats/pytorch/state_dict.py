"""Makes a network of a checkpoint and of what the user says, and asks for whatever is left open."""

import re
from dataclasses import replace

import numpy as np

from hybrid_verifier.arrays import Floats
from hybrid_verifier.errors import ChoiceError, InputError, UnsupportedModelError
from hybrid_verifier.formats.files import listed, shown
from hybrid_verifier.formats.pytorch.between import OPEN, between, ending, is_for_each
from hybrid_verifier.formats.pytorch.checkpoint import Checkpoint
from hybrid_verifier.formats.pytorch.forward import Forward, States, states_read
from hybrid_verifier.formats.pytorch.members import Members, members_of
from hybrid_verifier.formats.pytorch.ordering import Chain, only_order, orders
from hybrid_verifier.formats.pytorch.parts import DEFAULT_NORM_EPS, Part, Stack, group, misfit
from hybrid_verifier.formats.pytorch.questions import question, readouts
from hybrid_verifier.formats.pytorch.spelling import SOFTMAXES, SQUASHINGS, spelled
from hybrid_verifier.formats.reading import READOUTS, Reading, flag, split
from hybrid_verifier.formats.states import Slot, State, started
from hybrid_verifier.network.layers import Normalise
from hybrid_verifier.network.network import Network

_METADATA = ("readout", "head_activation", "final_activation", "order", "ignore")
_STORED_STATES = {
    part: re.compile(rf"(.*\.)?(({names})_?(0|init)|init(ial)?_({names})(_state)?)")
    for part, names in (("h", "h|hidden"), ("c", "c|cell"))
}


class StateDict:
    """A checkpoint's modules. `reading` is what the user says, with what the metadata adds."""

    def __init__(self, checkpoint: Checkpoint, reading: Reading) -> None:
        self.checkpoint, self.reading = checkpoint, _with_metadata(reading, checkpoint.metadata)
        self.parts, loose = group(checkpoint, split(self.reading.ignore))
        self._stacks = {p: p.content for p in self.parts if isinstance(p.content, Stack)}
        if not self._stacks:
            raise UnsupportedModelError(
                f"The weights {listed(loose or checkpoint.tensors)} make up no whole torch RNN, "
                "LSTM or GRU: give the model's class with --module FILE.py:NAME, or export it to "
                "ONNX."
            )
        kinds = sorted({stack.kind for stack in self._stacks.values()})
        if (cell := checkpoint.metadata.get("cell", kinds[0])).strip().lower() not in kinds:
            raise InputError(
                f"The metadata says that the cell is {shown(cell)!r}, and the weights say "
                f"{listed(kinds)}: correct the metadata."
            )
        if reading.output not in (None, "*", "0", 0):
            raise InputError("A stack of layers has one output: leave out --output.")
        self._stored = self._stored_state(loose)

    def orders(self) -> list[Chain]:
        """Those that go with the readout, if any do."""
        found, flat = orders(self.parts, self.reading.order), self.reading.readout == "all"
        fitting = [chain for chain in found if ((states_read(chain) or 1) > 1) == flat]
        return (fitting if self.reading.readout else []) or found

    def network(self, reading: Reading) -> Network:
        """For `self.reading`, or for one that says more."""
        ignored = split(reading.ignore)
        self.checkpoint.refuse_beside(ignored)
        defined = tuple(self.parts) if self.checkpoint.ordered else None
        if reading.order:
            (chain,) = orders(self.parts, reading.order)
        else:
            chain = only_order(self.orders(), defined)
        members = members_of(chain, self.checkpoint.modules, ignored)
        forward = Forward(
            chain,
            self.activations(chain, reading.activation),
            reading.readout or OPEN,
            tuple(between(chain, members, reading.head_activation)),
            ending(chain, members, reading),
        )
        if OPEN in (forward.readout, *forward.activations, *forward.between):
            raise question(forward)
        if forward.readout not in readouts(chain, distinct=False):
            raise question(replace(forward, readout=OPEN), unfit=forward.readout)
        # A file that records its readout records the whole line.
        known = bool(reading.final_activation or "readout" in self.checkpoint.metadata)
        known |= bool(forward.ending) and forward.ending[-1] in SQUASHINGS
        softmaxes = [name for name in members.loose.values() if name in SOFTMAXES]
        if softmaxes and not (reading.final_activation or forward.ending):
            forward = replace(forward, ending=(softmaxes[0],))
        else:
            known |= bool(forward.ending) or is_for_each(chain, reading.head_activation)
        _require_all_used(forward, members)
        norms = listed(p.name for p in chain if isinstance(p.content, Normalise) and not p.module)
        notes = (f"Read with torch's default eps, {DEFAULT_NORM_EPS:g}: {norms}.",) * bool(norms)
        return started(
            reading.initial_state,
            self._slots(chain),
            lambda state: replace(
                forward.network(self._states(state)), ending_known=known, notes=notes
            ),
        )

    def activations(self, chain: Chain, given: str | None) -> tuple[str, ...]:
        """Of each part's cell, if it is a plain RNN."""
        stated = self.checkpoint.metadata.get("nonlinearity")
        simple = [part for part, stack in self._stacks.items() if stack.kind == "rnn"]
        if not simple and spelled(given or stated or "tanh") != "tanh":
            raise InputError(
                "torch's LSTM and GRU always use tanh: leave out --activation or the metadata's "
                "nonlinearity (--head-activation is for dense layers)."
            )
        found = {}
        for part in simple:
            settings = part.module.settings if part.module else {}
            mode = str(settings.get("mode", settings.get("nonlinearity", ""))).removeprefix("RNN_")
            said = {spelled(name) for name in (given, mode or stated) if name}
            if len(said) > 1:
                raise InputError(
                    f"The file records the activation {spelled(mode or str(stated))}: leave out "
                    "--activation."
                )
            found[part] = said.pop() if said else OPEN
        return tuple(found.get(part, "none") for part in chain)

    def _slots(self, chain: Chain) -> list[Slot]:
        return [
            Slot(f"{part.name}.{letter}", letter, len(stack.levels) * stack.directions, units)
            for part in chain
            if (stack := self._stacks.get(part))
            for letter, units in zip("hc", stack.state_widths, strict=False)
        ]

    def _stored_state(self, loose: dict[str, Floats]) -> State:
        """Weights such as `h0` and `c0`. Any other that is in no module is refused."""
        slots = self._slots(tuple(self.parts)) if len(self._stacks) == 1 else []
        state: State = {}
        for slot in slots:
            for key in filter(_STORED_STATES[str(slot.part)].fullmatch, list(loose)):
                fits = loose[key].shape[-1:] == (slot.units,) and slot.name not in state
                if fits and loose[key].size == slot.layers * slot.units:
                    state[slot.name] = loose.pop(key).reshape(slot.layers, slot.units)
        if loose:
            raise misfit(loose)
        if state and self.reading.initial_state is not None:
            raise InputError("The file stores its initial state: leave out --initial-state.")
        return state

    def _states(self, given: State) -> States:
        def of(part: Part) -> list[tuple[Floats, ...]]:
            arrays = [
                state.get(s.name, np.zeros((s.layers, s.units))) for s in self._slots((part,))
            ]
            return list(zip(*arrays, strict=True))

        state = given or self._stored
        return {part: of(part) for part in self._stacks} if state else {}


def _with_metadata(reading: Reading, metadata: dict[str, str]) -> Reading:
    def plain(text: str) -> str:
        return ",".join(split(text)).lower()

    stated = {name: metadata[name] for name in _METADATA if name in metadata}
    for name, value in stated.items():
        if plain(getattr(reading, name) or value) != plain(value):
            raise InputError(f"The file records {flag(name)} {shown(value)}: leave out that flag.")
    reading = replace(reading, **stated)
    if reading.readout is not None and plain(reading.readout) not in READOUTS:
        raise InputError(
            f"The readout {shown(reading.readout)!r} is unknown: use {listed(READOUTS)}."
        )
    return replace(reading, readout=reading.readout and plain(reading.readout))


def _require_all_used(forward: Forward, members: Members) -> None:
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
            "head_activation",
        )
