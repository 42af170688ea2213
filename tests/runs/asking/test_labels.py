"""Class names, as people save them."""

import pytest

from hybrid_verifier.errors import InputError
from hybrid_verifier.runs.asking.labels import class_names

NAMES = ("walking", "sitting down", "running")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "walking\nsitting down\nrunning\n"),
        (".txt", "\ufeffwalking\r\n\r\nsitting down \r\nrunning"),
        (".txt", "walking, sitting down, running\n"),
        (".txt", "0 walking\n2 running\n1 sitting down\n"),
        (".csv", "Name\nwalking\nsitting down\nrunning\n"),
        (".csv", 'id;name\n1;"sitting down"\n0;walking\n2;running\n;\n'),
        (".tsv", "walking\t0\nsitting down\t1\nrunning\t2\n"),
        (".json", '["walking", "sitting down", "running"]'),
        (".json", '{"2": "running", "0": "walking", "1": "sitting down"}'),
        (".json", '{"running": 2, "walking": 0, "sitting down": 1}'),
    ],
)
def test_each_spelling_gives_the_same_names(tmp_path, suffix, text):
    (path := tmp_path / f"names{suffix}").write_text(text, encoding="utf-8")
    assert class_names({"class_names": path}, 3) == NAMES


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 a\n2 b\n3 c", "not numbered 0, 1, 2"),
        ("a\nb\nb", "3 different"),
        ("a\nb", "3 different"),
    ],
)
def test_names_that_do_not_fit_are_refused(tmp_path, text, words):
    (path := tmp_path / "names.txt").write_text(text)
    with pytest.raises(InputError, match=words):
        class_names({"class_names": path}, 3)


def test_labels_that_are_words_name_the_classes():
    assert class_names({"label_order": ",".join(NAMES)}, 3) == NAMES
    assert class_names({"label_order": "1,2,3"}, 3) == ()
