"""What a checkpoint stores beside the weights that may belong to the model, such as a scaler."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from hybrid_verifier.formats.pytorch.pickles import PickledCall, entries
from hybrid_verifier.formats.pytorch.tensors import is_tensor


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(f"({words.replace(' ', '|')})(e?s)?")


_STATISTIC = _any_of(
    "mean avg std stdev stddev mu sigma var variance median iqr min max range scale scaler scaling "
    "shift offset center centre gain norm stat normali[sz](er|ation) temperature threshold"
)
_OF_WHAT = _any_of("x y in out input output feat feature data train target logit best decision")
_TRAINING = _any_of(
    "opt optim optimi[sz]er sched scheduler lr rate decay momentum beta eps grad amp loss acc "
    "accuracy metric score f1 auc mse mae rmse confusion history hist logs logger callback "
    "loop epoch step iter iteration rng random seed drop dropout p prob ratio smoothing "
    "idx indice"
)
_BOOKKEEPING = _any_of("class label name column col vocab best val valid validation test pos")
_OF_AN_OPTIMISER = {"param_groups", "last_epoch", "growth_factor"}
_LOOK_ALIKE = {"max_norm", "max_features", "max_feats"}


def suspects(
    value: Any,
    keys: tuple[str, ...],
    enter: Callable[[Any, tuple[str, ...], int], bool],
    attribute: bool = False,
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Arrays, and numbers named like statistics, after their keys, unless training left them.

    In a module's own `attribute`, any tensor or fraction counts. `enter` tells new values.
    """
    words = _words(".".join(keys))
    training = any(map(_TRAINING.fullmatch, words))
    statistic = any(map(_STATISTIC.fullmatch, words))
    name = value.name if isinstance(value, PickledCall) else ""
    if isinstance(value, int | float) or name.endswith("multiarray.scalar"):
        fraction = attribute and isinstance(value, float)
        if (is_statistic(keys[-1]) or fraction) and not (training or isinstance(value, bool)):
            yield keys, value
    elif training and not (attribute and is_tensor(value)):
        return
    elif is_tensor(value) or name.endswith(("._reconstruct", "._frombuffer")):
        if statistic or not any(map(_BOOKKEEPING.fullmatch, words)):
            yield keys, value
    elif isinstance(value, list) and value and isinstance(value[0], int | float):
        if statistic:
            yield keys, value
    else:
        inside = dict(enumerate(value)) if isinstance(value, list) else entries(value)
        inside = inside or (entries(value.state) if name else {})
        if inside and _OF_AN_OPTIMISER.isdisjoint(inside) and enter(value, keys, len(inside)):
            for key, item in inside.items():
                yield from suspects(item, (*keys, str(key)), enter)


def is_statistic(key: str) -> bool:
    """Whether the whole name says so, as `x_mean` does and `max_len` does not."""
    words = [word for word in _words(key) if not _OF_WHAT.fullmatch(word)]
    return bool(words) and all(map(_STATISTIC.fullmatch, words)) and key not in _LOOK_ALIKE


def _words(key: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+1?|[A-Z]+(?![a-z])", key)]
