"""Every option of a question and its search, declared once.

An entry here is a Python keyword, a flag of each command that takes its group and, outside
`SearchKeywords`, a column of a list. Its value reaches the field of the same name in `Reading`,
`DataOptions`, `Claim` or `Options`. This module stays light, so that `--help` is instant.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cache, partial
from typing import Annotated, Any, TypeAlias, TypedDict, get_type_hints

from hybrid_verifier.options import Branching, Device, Mode, Preset, Solver

File: TypeAlias = str | os.PathLike[str]
Selection: TypeAlias = int | Iterable[int] | str
Pair: TypeAlias = tuple[float, float]
Ends: TypeAlias = tuple[str, str]
Numbers: TypeAlias = float | Iterable[float] | str
MODEL, DATA, SEARCH, MACHINE = "Model", "Data", "Search", "Running"
QUESTION, PROPERTY = "What may change", "What must hold"
WITHOUT_RADIUS = frozenset({"synonyms", "state_eps"})
"""With one of these, something may change though no radius is given."""


class Task(StrEnum):
    CLASSES = "classes"
    LABELS = "labels"
    VALUES = "values"


@dataclass(frozen=True)
class Flag:
    """An option's help, and the `kind` of value that its text stands for.

    A `metavar` that offers FILE makes the text a path, unless it is one of the words beside that.
    """

    panel: str
    metavar: str
    text: str
    kind: Any = str

    def is_path(self, text: str) -> bool:
        return "FILE" in self.metavar and text.lower() not in self.metavar.split("|")


_model, _data, _change, _hold, _search, _running = (
    partial(Flag, panel) for panel in (MODEL, DATA, QUESTION, PROPERTY, SEARCH, MACHINE)
)


class ModelKeywords(TypedDict, total=False):
    expect: Annotated[
        Any, _model("FILE", "Your framework's outputs on the inputs, to settle or check the model.")
    ]
    module: Annotated[
        Any, _model("FILE.py:NAME", "The class whose weights MODEL holds. It is run.")
    ]
    readout: Annotated[
        str | None, _model("NAME", "What the head reads: last, final, mean, max, all or steps.")
    ]
    activation: Annotated[str | None, _model("NAME", "A plain RNN's activation: relu, tanh, …")]
    head_activation: Annotated[str | None, _model("NAME", "What lies between the dense layers.")]
    final_activation: Annotated[
        str | None, _model("NAME", "What follows the last layer: none, sigmoid, softmax, …")
    ]
    norm_eps: Annotated[str | float | None, _model("EPS", "A state dict's batch-norm eps.")]
    order: Annotated[str | None, _model("LIST", "The layers, in the order that forward applies.")]
    ignore: Annotated[str | None, _model("LIST", "Stored tensors that forward does not use.")]
    initial_state: Annotated[Any, _model("zero|FILE", "Where a model that takes a state starts.")]
    output: Annotated[str | int | None, _model("NAME", "Which output, by name or position.")]


class InputKeywords(ModelKeywords, total=False):
    """What is read, and what its predictions mean."""

    columns: Annotated[Any, _data("LIST", "A table's feature columns, in the model's order.")]
    label_column: Annotated[Any, _data("NAME", "The column or array of labels, or none.")]
    label_order: Annotated[Any, _data("LIST", "The labels in the outputs' order: 1,2,3.")]
    group_by: Annotated[Any, _data("NAME", "Rows that agree in this column are one sequence.")]
    window: Annotated[int | None, _data("T", "Cut each recording into sequences this long.", int)]
    stride: Annotated[int | None, _data("S", "Start a window every S rows. Default: T.", int)]
    standardise: Annotated[
        Any, _data("FILE", "A table feature,mean,scale: the model gets (x − mean) / scale.")
    ]
    lengths: Annotated[Any, _data("FILE", "Each input's length, if the inputs' file has none.")]
    static: Annotated[Any, _data("FILE", "A second input without steps, which is held still.")]
    static_columns: Annotated[Any, _data("LIST", "The table's columns that are that input.")]
    labels: Annotated[Any, _data("FILE", "The labels, if the inputs' file has none.")]
    class_names: Annotated[Any, _data("FILE", "The classes' names, in the outputs' order.")]
    task: Annotated[
        str | None,
        _hold("TASK", "classes (the top one), labels (each on its side) or values.", Task),
    ]
    threshold: Annotated[
        Numbers | None,
        _hold("P", "For labels or one output: the number that divides the sides, or one each."),
    ]


class RowKeywords(InputKeywords, total=False):
    """The optional columns of a list."""

    fault: Annotated[
        str | None, _change("KIND", "noise (the default), or a sensor's offset, drift or gain.")
    ]
    clip: Annotated[Any, _change("LO HI", "The inputs' valid range, or one each: -2,0 6,9.", Ends)]
    clip_file: Annotated[Any, _change("FILE", "A table feature,low,high. Or write --clip FILE.")]
    frames: Annotated[Selection | None, _change("LIST", "Only these frames may move: 0,3-9.")]
    max_frames: Annotated[int | None, _change("K", "Any K of the frames may move.", int)]
    scale: Annotated[Any, _change("FILE", "A factor on the radius for each feature.")]
    state_eps: Annotated[
        float | None, _change("R", "Each entry of the initial state may move by R too.", float)
    ]
    synonyms: Annotated[Any, _change("FILE", "JSON: the token ids that may replace each id.")]
    max_words: Annotated[int | None, _change("K", "At most K words are replaced.", int)]
    label: Annotated[
        int | Iterable[int] | str | None, _hold("CLASS", "This label for every input.")
    ]
    target: Annotated[int | str | None, _hold("CLASS", "Only this rival.")]
    min_margin: Annotated[float, _hold("M", "Demand a margin above M, not just above 0.", float)]
    output_range: Annotated[Pair | None, _hold("LO HI", "Every output stays between these.", Pair)]
    max_change: Annotated[
        Numbers | None, _hold("D", "Every output stays within D of its clean value, or one D each.")
    ]
    error_below: Annotated[
        float | None, _hold("D", "An autoencoder's mean squared error stays below D.", float)
    ]
    error_above: Annotated[float | None, _hold("D", "That error stays above D.", float)]
    at: Annotated[
        Selection | None, _hold("LIST", "With an output at each step, the steps that count: 10-23.")
    ]
    sometime: Annotated[
        bool, _hold("--sometime", "The label is predicted at one of those steps at least.", bool)
    ]
    arithmetic: Annotated[
        str | None,
        _hold("float32|real", "What verified covers. Default: the real model and its float runs."),
    ]


class InspectKeywords(InputKeywords, total=False):
    index: Annotated[Selection | None, _data("LIST", "Only these inputs: 0,3-9.")]


class QuestionKeywords(RowKeywords, InspectKeywords, total=False):
    norm: Annotated[
        str | float, _change("inf|2|1", "How a frame's change is measured. Default: inf.")
    ]


class LimitKeywords(TypedDict, total=False):
    timeout: Annotated[float, _running("S", "Seconds for each instance. Default: 60.", float)]
    device: Annotated[str, _running("auto|cpu|cuda", "Where bounds are computed.", Device)]


class TuningKeywords(LimitKeywords, total=False):
    preset: Annotated[
        str | None, _search("paper", "The paper's bounds, ranking and budget; no attack.", Preset)
    ]
    depth: Annotated[int | None, _search("D", "The most splits on the way to a leaf.", int)]
    branching: Annotated[
        str | None, _search("RULE", "Splits by shap-gain, gain, shap or random.", Branching)
    ]
    select_ratio: Annotated[
        float | None, _search("R", "The share of units that shap keeps, not its top 5.", float)
    ]
    solver: Annotated[str, _search("NAME", "For exact leaves: auto, scip, gurobi or z3.", Solver)]
    attack: Annotated[bool | None, _search("--attack/--no-attack", "Run the PGD attack.", bool)]
    certify: Annotated[
        bool, _search("--certify", "Save a checkable proof of each verdict; needs --out.", bool)
    ]
    strict: Annotated[bool, _search("--strict", "Take no solver's word. It is the default.", bool)]
    trust_solver: Annotated[
        bool, _search("--trust-solver", "Take a MILP solver's word for a leaf, unproved.", bool)
    ]
    seed: Annotated[int, _search("N", "For every random choice.", int)]


class _ModeKeyword(TypedDict, total=False):
    mode: Annotated[
        str, _search("MODE", "bounds, refine (splits), complete (the default) or solver.", Mode)
    ]


class SearchKeywords(_ModeKeyword, TuningKeywords, total=False):
    pass


class Keywords(QuestionKeywords, SearchKeywords, total=False):
    """Those of `verify` and `radius` in Python."""

    jobs: int | None
    cluster: str | None
    out: File | None


class BoundsKeywords(QuestionKeywords, LimitKeywords, total=False):
    pass


@cache
def flags_of(group: type) -> dict[str, Flag]:
    hints = get_type_hints(group, include_extras=True).items()
    return {name: flag for name, hint in hints for flag in getattr(hint, "__metadata__", ())}


def among(group: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values that a group of keywords, or a dataclass, has a place for."""
    names = getattr(group, "__optional_keys__", None) or {item.name for item in fields(group)}
    return {name: value for name, value in given.items() if name in names and value is not None}


def refuse_unknown(group: Any, given: Mapping[str, Any]) -> None:
    if unknown := given.keys() - group.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
