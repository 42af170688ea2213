"""`--synonyms`: which tokens may replace which."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hybrid_verifier.errors import InputError
from hybrid_verifier.formats.files import existing_file, parsing

_VOCABULARY = "vocabulary"


@dataclass(frozen=True, eq=False)
class Synonyms:
    """`others` has the ids that may replace an id, and `words` the spellings that are known."""

    others: Mapping[int, tuple[int, ...]]
    words: Mapping[int, str] = field(default_factory=dict)

    def of(self, tokens: Iterable[int]) -> "Synonyms":
        """Only what concerns these tokens."""
        others = {token: self.others[token] for token in tokens if token in self.others}
        met = set(others).union(*others.values())
        return Synonyms(others, {token: self.words[token] for token in met & self.words.keys()})


def read_synonyms(given: Any) -> Synonyms:
    """From a JSON file or a mapping. An entry `vocabulary` lists the words, or gives their ids."""
    if isinstance(given, Synonyms):
        return given
    if not isinstance(given, Mapping):
        with parsing(path := existing_file(given), "a JSON file"):
            given = json.loads(path.read_bytes(), object_pairs_hook=_merged)
    if not isinstance(given, Mapping):
        raise _malformed("are not an object")
    entries = dict(given)
    vocabulary = entries.pop(_VOCABULARY, [])
    if isinstance(vocabulary, Mapping):
        words = {_token(token): str(word) for word, token in vocabulary.items()}
    else:
        words = dict(enumerate(map(str, _several(vocabulary))))
    others: dict[int, tuple[int, ...]] = {}
    for key, listed in entries.items():
        token = _token(key)
        found = {*others.get(token, ()), *map(_token, _several(listed))}
        others[token] = tuple(sorted(found - {token}))
    return Synonyms(others, words)


def _merged(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A token that is listed twice has the synonyms of both entries."""
    merged: dict[str, Any] = {}
    for key, value in pairs:
        twice = key in merged and key.strip().isdecimal()
        merged[key] = [*_several(merged[key]), *_several(value)] if twice else value
    return merged


def _several(given: Any) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _token(given: Any) -> int:
    text = str(given).strip().removesuffix(".0")
    if not (text.isdecimal() and len(text) < 18):
        raise _malformed(f"hold {given!r:.40}, which is no token's id")
    return int(text)


def _malformed(fault: str) -> InputError:
    return InputError(
        f"The synonyms {fault}: give, for each id, the ids that may replace it, as in "
        '{"12": [57, 301]}.'
    )
