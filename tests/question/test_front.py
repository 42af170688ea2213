"""Each kind of change, from the claim to the verdict and its certificate, against brute force."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from changing import STANDARD, SYNONYMS, Toy
from hybrid_verifier import check
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.held import Embedding
from hybrid_verifier.question.witness import admit
from hybrid_verifier.radii.bracket import bracket
from hybrid_verifier.radii.grid import RadiusGrid
from hybrid_verifier.radii.job import RadiusJob
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.runs.storing.store import open_store

CLIP = [-1.6, -1.5], [1.5, 1.7]
CLAIMS = {
    "offset": {"fault": "offset"},
    "drift": {"fault": "drift", "norm": "2", "scale": [1, 2]},
    "gain": {"fault": "gain", "norm": "1", "frames": [1, 3]},
    "clipped gain": {"fault": "gain", "clip": CLIP, "scale": [3, 0]},
    "raw drift": {"fault": "drift", "standardise": STANDARD, "clip": CLIP, "state_eps": 0.02},
    "raw noise": {"standardise": STANDARD},
    "one frame": {"max_frames": 1},
    "two frames": {"max_frames": 2, "norm": "2", "frames": [0, 1, 2], "state_eps": 0.02},
    "state": {"state_eps": 0.1, "norm": "1"},
    "one word": {"synonyms": SYNONYMS, "max_words": 1},
    "two words": {"synonyms": SYNONYMS, "max_words": 2, "frames": [0, 1, 2], "state_eps": 0.02},
    "all words": {"synonyms": SYNONYMS, "frames": [0, 1]},
}


def near_the_edge(name, kind):
    """Toys with a claim that the grid just fails to break, and with one that it breaks."""
    claim, wanted = CLAIMS[name], {True, False}
    for seed in range(40):
        toy = Toy(seed, kind, text="synonyms" in claim)
        tried = [claim] if toy.text else [claim | {"eps": 2.0**k} for k in range(-5, 2)]
        if "clip" in claim and np.abs(toy.x).max() > 1.5:
            continue
        holds = [toy.least_margin(each) > 0 for each in tried]
        if toy.text and holds[0] in wanted:
            wanted.remove(holds[0])
            yield toy, claim
        elif not toy.text and holds[0] and not holds[-1]:
            yield from ((toy, tried[holds.index(False) - k]) for k in (0, 1))
            return
    assert not wanted


@pytest.mark.parametrize(
    ("kind", "options"),
    [("relu", {"attack": False}), ("relu", {"preset": "paper"}), ("tanh", {})],
    ids=["no attack", "no input splits", "smooth"],
)
@pytest.mark.parametrize("name", CLAIMS)
def test_verdicts_match_brute_force_and_their_certificates_are_accepted(name, kind, options):
    for toy, claim in near_the_edge(name, kind):
        instance = toy.instance(options | {"certify": True}, **claim)
        result = instance.decide(instance.options)
        assert result.verdict in ("verified", "falsified"), result.reason
        if result.verdict == "verified":
            assert toy.least_margin(claim) >= result.margin_lower - 1e-9 > -1e-8
        else:
            toy.assert_counterexample(claim, result)
        checked = check(result.certificate, toy.network)
        assert checked.verdict == result.verdict, checked.reason


@pytest.mark.parametrize("name", ["drift", "raw drift", "one frame", "state", "all words"])
def test_a_radius_is_bracketed_and_goes_on_from_its_stored_counterexample(name, tmp_path):
    toy, claim = next(
        (toy, claim) for toy, claim in near_the_edge(name, "relu") if toy.least_margin(claim) < 0
    )
    job = RadiusJob(**vars(toy.instance(**claim | {"eps": 0})), tolerance=0.05)
    result, size = job.decide(job.options), "max_words" if toy.text else "eps"
    lower, upper = result.radius_lower, result.radius_upper
    assert upper == lower + 1 if toy.text else lower < upper <= 1.05 * lower
    assert toy.least_margin(claim | {size: lower}) > 0
    toy.assert_counterexample(claim | {size: upper}, result)
    stored = []
    with open_store(tmp_path) as store:
        store.resume([job], None)
        store.add(result)
        store.resume([job], lambda _, found: stored.append(found))
    hurried = replace(job.options, attack=False)
    again = replace(job, earlier=stored[0]).decide(hurried)
    assert (again.radius_lower, again.radius_upper) == (lower, upper)
    assert np.array_equal(again.counterexample, result.counterexample)
    assert again.statistics["searches"] <= (lower == 0)


@pytest.mark.parametrize("name", CLAIMS)
def test_the_program_computes_the_model_on_the_changed_input(name):
    toy = Toy(1, "tanh", text="synonyms" in CLAIMS[name])
    claim = CLAIMS[name] | ({} if toy.text else {"eps": 0.25})
    question = Claim(**claim).pose(toy.network, toy.x)
    region, front = question.region, question.front
    for point in region.sample(np.random.default_rng(0), 5):
        x = region.project(point, np.float64)
        assert region.contains(x)
        assert region.hull.contains(x)
        saved = question.source.saved(x[: region.counted])
        state = front.state(x) if "state_eps" in claim else None
        expected = toy.logits(saved.sequence[None], state, claim.get("standardise"))[0]
        assert np.allclose(question.program.evaluate(x)[question.outputs], expected, 0, 1e-12)


@pytest.mark.parametrize(
    "claim",
    [
        {"synonyms": SYNONYMS, "max_words": 0},
        {"synonyms": {}},
        {"eps": 9, "max_frames": 0},
        {"eps": 9, "fault": "drift", "frames": [0]},
        {"eps": 9, "fault": "gain", "scale": [0, 0]},
    ],
)
def test_where_nothing_can_move_the_prediction_is_verified(claim):
    toy = Toy(1, "tanh", text="synonyms" in claim)
    instance = toy.instance({"certify": True}, **claim)
    assert check(instance.decide(instance.options).certificate, toy.network).verdict == "verified"
    found = bracket(RadiusGrid(instance.claim.pose(toy.network, toy.x), 0.01), instance.options)
    assert (found.reason, found.upper) == (None, 1 if "max_words" in claim else np.inf)


def test_points_of_the_hull_alone_are_no_witnesses():
    toy = Toy(0, text=True)
    for asked in ({"eps": 1, "max_frames": 1}, {"synonyms": SYNONYMS, "max_words": 1}):
        question = Claim(**asked, min_margin=1e6).pose(toy.network, toy.x)
        region = question.region
        for point in region.hull.sample(np.random.default_rng(0), 5):
            assert not region.contains(point)
            assert (admit(question, point).x != region.center).any(axis=1).sum() <= 1


def test_a_drift_that_violates_only_before_it_is_rounded_is_no_witness():
    # The output is the middle frame, and 1 + 2⁻⁵³ is no float.
    model = tiny.relu_network([[1], [0]], [[0, 0], [1, 0]], [0, 0], [[0, -1], [0, 0]], [1, 0])
    question = Claim(eps=2.0**-52, fault="drift", label=1, min_margin=0).pose(
        model, np.ones((3, 1))
    )
    saved = question.source.saved(np.array([[2.0**-52]]))
    assert not saved.exact
    assert saved.sequence.ravel().tolist() == [1, 1, 1 + 2.0**-52]
    tight = Claim(eps=2.0**-52, fault="drift", output_range=(-(2.0**-53), 2), task="values")
    question = tight.pose(model, np.ones((3, 1)))
    assert admit(question, np.array([[2.0**-52]])) is None
    assert admit(question.at(2.0**-51), np.array([[2.0**-51]])).sequence[1] == 1 + 2.0**-52


def test_padding_stays_still_and_a_drift_spans_the_rest():
    toy = Toy(0)
    source = Claim(eps=1, fault="drift").source(toy.network.holding(length=3), toy.x)
    assert np.allclose(source.frames(np.ones((1, 2))) - toy.x, [[0], [0.5], [1], [0]])


@pytest.mark.parametrize("fault", ["noise", "offset"])
def test_padding_may_lie_outside_the_clip_range(fault):
    toy, x = Toy(0), np.array([[0.5, 0.5], [0.25, 0.75], [0.5, 0.5], [-9, -9]])
    source = Claim(eps=1, clip=(0, 1), fault=fault).source(toy.network.holding(length=3), x)
    lower, upper = source.frames(np.array(source.variables.outer_box))
    assert np.allclose([lower[:3].min(0), upper[:3].max(0)], [[0], [1]])
    assert np.array_equal([lower[3], upper[3]], x[[3, 3]])


def test_counterexamples_are_told_in_the_users_terms():
    def what(toy, **claim):
        instance = toy.instance(**claim, min_margin=toy.margins(toy.x[None])[0] - 1e-3)
        return instance.decide(instance.options).change

    change = what(Toy(1, "tanh"), eps=0.25, fault="offset", features=["a", "acc_x"], scale=[0, 1])
    assert change.what == f"an offset of {change.fault['acc_x']:+.3g} on acc_x"
    change = what(Toy(1, "tanh"), eps=0.25, max_frames=2, frames=[1, 3])
    assert change.what == "steps 1 and 3"
    words = SYNONYMS | {"vocabulary": list("abcdefghijkl")}
    change = what(Toy(1, "tanh", text=True), synonyms=words, max_words=1)
    ((step, old, new),) = change.swaps
    assert change.what == f"'{chr(97 + new)}' for '{chr(97 + old)}' at step {step}"


def test_each_option_changes_the_fingerprint():
    toy, text = Toy(1), Toy(1, text=True)
    claims = [*CLAIMS.values(), {}, {"synonyms": {k: [0] for k in range(12)}, "max_words": 1}]
    prints = {(text if "synonyms" in c else toy).instance(**c).blank.fingerprint for c in claims}
    assert len(prints) == len(claims)


@pytest.mark.parametrize(
    ("text", "claim", "named"),
    [
        (False, {"fault": "bias"}, "offset, drift, gain"),
        (False, {"fault": "gain", "max_frames": 1}, "--fault gain .* --max-frames"),
        (False, {"max_frames": 1.5}, "--max-frames is 1.5"),
        (False, {"max_words": 1}, "--synonyms"),
        (False, {"state_eps": -1}, "state's radius"),
        (False, {"synonyms": SYNONYMS}, "embedding"),
        (False, {"clip": ([-9] * 3, 9)}, "3 features"),
        (False, {"clip": ([-9, 8], 9)}, "in feature 1"),
        (True, {"fault": "offset"}, "--fault"),
        (True, {"standardise": STANDARD}, "--standardise"),
        (True, {"synonyms": SYNONYMS, "eps": 0.1}, "--eps"),
        (True, {"synonyms": SYNONYMS, "norm": 2}, "--norm"),
        (True, {"synonyms": SYNONYMS, "max_frames": 1}, "--max-words"),
        (True, {"synonyms": {k: [12] for k in range(12)}}, "not in the embedding"),
        (True, {"synonyms": {"good": ["fine"]}}, "no token's id"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(text, claim, named):
    toy = Toy(0, text=text)
    with pytest.raises(InputError, match=named):
        Claim(**claim).pose(toy.network, toy.x)


def test_the_padding_token_is_never_swapped():
    toy, x = Toy(0, text=True), np.array([1, 2, 0, 0])
    network = replace(toy.network, embedding=Embedding(toy.table, padding=0)).for_input(x)
    swaps = Claim(synonyms={0: [3], 1: [4]}).source(network, x)
    assert swaps.synonyms.tolist() == [[4], [2], [0], [0]]
    with pytest.raises(InputError, match="padding token"):
        Claim(synonyms={1: [0]}).source(network, x)


@pytest.mark.parametrize(
    "claim", [{}, {"fault": "offset"}, {"standardise": (np.zeros(2), np.ones(2))}]
)
def test_nothing_is_concluded_where_a_frame_can_be_masked(claim):
    toy = Toy(1, "tanh")
    toy.x[2] = 2.0**-10
    masking = replace(toy.network, mask_value=0.0)
    plain = toy.instance({"certify": True}, eps=2.0**-9, **claim)
    proof = plain.decide(plain.options)
    assert proof.verdict == "verified"
    assert replace(plain, network=masking).decide(plain.options).reason == "masking"
    assert "mask value" in check(proof.certificate, masking).reason
    question = Claim(eps=2.0**-9, min_margin=1e6, **claim).pose(masking, toy.x)
    assert admit(question, question.region.center)
    assert not admit(question, question.region.center - 2.0**-10)


def test_a_padded_input_is_checked_with_its_length():
    toy = Toy(1, "tanh")
    most = toy.margins(toy.x[None])[0] - 1e-6
    padded = toy.network.holding(length=3)
    instance = replace(
        toy.instance({"certify": True}, eps=1, fault="drift", min_margin=most),
        network=padded,
        reading={"held": padded.held.recorded()},
    )
    result = instance.decide(instance.options)
    assert result.change.steps == [1, 2]
    checked = check(result.certificate, toy.network)
    assert checked.verdict == "falsified"
    assert '"length": 3' in str(checked)
