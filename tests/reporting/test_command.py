import pytest


def test_it_names_the_files_that_it_writes(command, folder):
    output = command("report", folder).stdout
    for name in ("report.html", "summary.csv", "counterexamples.npz"):
        assert str(folder / name) in output
        assert (folder / name).stat().st_size


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run/gone", "does not exist"),
        ("run/results.jsonl", "is not a folder"),
        ("run/clean", "holds no result"),
        ("run --image-shape 28 28", "784 values and the counterexamples have 196"),
        ("--image-shape 14 14 3 run", "588 values"),
        ("run --image-shape 14 7 2", "1 or 3 channels"),
        ("run --image-shape 0 14", "from 1 up"),
        ("run other", "one word too many"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(command, folder, monkeypatch, words, cause):
    monkeypatch.chdir(folder.parent)
    assert cause in command("report", *words.split(), status=2).stderr
    assert not list(folder.rglob("report.html"))
