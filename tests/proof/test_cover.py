"""Covers of the inputs: the checker accepts the search's, and whatever else it accepts is true."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest

import tiny
from forward import programs
from hybrid_verifier.bounding.forward_choices import Heuristics
from hybrid_verifier.bounding.forward_plan import QUICK, forward_plan
from hybrid_verifier.deadline import NEVER
from hybrid_verifier.errors import InputError
from hybrid_verifier.network.held import Embedding
from hybrid_verifier.options import Options
from hybrid_verifier.proof.checker.grids import PassOnGrid
from hybrid_verifier.proof.checker.model import CheckedProgram
from hybrid_verifier.proof.checker.plans import TaskKind
from hybrid_verifier.proof.checker.properties import Rejected
from hybrid_verifier.proof.checker.roundoff import Roundoff
from hybrid_verifier.proof.checking import check
from hybrid_verifier.proof.writing import certificate
from hybrid_verifier.runs.asking.claim import Claim
from hybrid_verifier.trusted.cover import Cover
from hybrid_verifier.trusted.state import ProofState
from proof.proofs import X, network, opened


def drifting(name, arithmetic="real"):
    """A question with two variables, its plan, and a grid of 5 by 5 on them."""
    center = programs.question(name, 0).region.center
    claim = Claim(eps=0.05, fault="drift", scale=[1, 0, 1], arithmetic=arithmetic)
    asked = claim.pose(programs.network(name), center)
    line = np.linspace(-0.05, 0.05, 5)
    grid = np.stack(np.broadcast_arrays(line[:, None], 0, line), -1)[:, :, None]
    return asked, forward_plan(asked.program, QUICK), grid


@np.errstate(all="ignore")
def on_a_grid(asked, plan, grid):
    program = asked.program
    model = CheckedProgram(
        program, Roundoff(program, "float32") if program.arithmetic.unit else None
    )
    (run := PassOnGrid(model, grid, True)).margins(plan)
    return run.known[program.outputs.start]


def holds(asked, form, dtype=np.float64):
    """Whether the margins are that near to what the grid interpolates."""
    at = np.random.default_rng(0).uniform(0, 4, (2, 300))
    first, second = np.maximum(0, 1 - abs(at[..., None] - np.arange(5)))
    between = np.einsum("ni,nj,ijk->nk", first, second, form.points[:, :, 0])
    x = np.stack(np.broadcast_arrays(at[0], 2, at[1]), -1)[:, None] * 0.025 - 0.05
    return (abs(asked.program.run(x, dtype) - between) <= form.radius).all()


@pytest.mark.parametrize("name", programs.MODULES)
def test_a_grid_holds_every_run_and_is_as_tight_as_the_search(name):
    asked, plan, grid = drifting(name, "float32")
    form = on_a_grid(asked, plan, grid)
    assert holds(asked, form)
    assert holds(asked, form, np.float32)
    searched = Cover(asked, plan, keep=False).bound_on_grids([0], 5, NEVER)
    assert (form.radius < searched.radius).all()


@pytest.mark.parametrize("name", ["lstm", "relu"])
def test_a_wrong_plan_for_a_grid_is_rejected_or_harmless(name):
    (asked, plan, grid), rng, rejected = drifting(name), np.random.default_rng(0), 0
    for _ in range(40):
        wrong, k = list(plan), rng.integers(len(plan) - 1)
        task, later = wrong[k : k + 2]
        wrong[k : k + 2] = [
            [later],
            [task, task, later],
            [later, task],
            [task._replace(parts=task.parts[1:]), later],
            [task._replace(parts=(*task.parts, 2**31)), later],
            [task._replace(nodes=task.nodes[::-1]), later],
            [task._replace(action=rng.integers(len(TaskKind))), later],
        ][rng.integers(7)]
        try:
            assert holds(asked, on_a_grid(asked, wrong, grid))
        except Rejected:
            rejected += 1
    assert 5 < rejected < 40


def closed(asked, cover):
    state = ProofState(asked, Options.of(certify=True))
    state.close_covered(cover)
    return opened(certificate(asked, state.transcript, {}))


@cache
def one_frame_moves():
    """A proof with each kind of split and of leaf."""
    model = network("lstm")
    asked = Claim(eps=0.02, norm="2", max_frames=1, arithmetic="float32").pose(model, X)
    cover = Cover(asked, forward_plan(asked.program, QUICK), keep=True)
    rest, first = cover.choose(0, 0)
    near, far = cover.cut(first, 0, X[0, 0] + 0.015)
    beside, _corner = cover.cut(far, 1, X[0, 1] + 0.015)
    cover.bound_on_grids([near, beside], 3, NEVER)
    cover.bound([rest], Heuristics(asked.program), NEVER)
    return model, closed(asked, cover)


def with_tree(proof, *tree):
    return replace(proof, cover=proof.cover._replace(tree=tree))


def test_a_cover_is_accepted_only_while_it_leaves_nothing_out():
    model, proof = one_frame_moves()
    tree = proof.cover.tree
    assert "parts of the inputs 4" in str(check(proof.to_bytes(), model))
    for wrong, reason in [
        (replace(proof, norm="inf"), "skips a part"),
        (replace(proof, eps=0.0213), "skips a part"),
        (replace(proof, change={"most": 2}), "too large"),
        (replace(proof, change={}), "too large"),
        (replace(proof, claim=replace(proof.claim, min_margin=10.0)), "leaves a part open"),
        (with_tree(proof, tree[0], None, *tree[2:]), "skips a part"),
        (with_tree(proof, *tree[:3], 1, *tree[4:]), "too small"),
        (with_tree(proof, (3, None), *tree[1:]), "does not exist"),
        (with_tree(proof, (9, 0.0), *tree[1:]), "does not exist"),
        (replace(proof, cover=proof.cover._replace(root=proof.cover.root[:, :2])), "other inputs"),
    ]:
        assert reason in check(wrong.to_bytes(), model).reason
    for wrong in (tree[:-1], tree[1:], (), (*tree, None), (None, *tree[:-1])):
        with pytest.raises(InputError, match="invalid tree"):
            check(with_tree(proof, *wrong).to_bytes(), model)


def test_a_root_that_is_too_small_proves_nothing_of_the_rest():
    model = network("lstm")
    asked = Claim(eps=0.02, fault="offset").pose(model, X)
    cover = Cover(asked, forward_plan(asked.program, QUICK), keep=True)
    cover.bound_on_grids([0], 3, NEVER)
    proof = closed(asked, cover)
    assert check(proof.to_bytes(), model)
    assert "leaves a part open" in check(replace(proof, eps=50.0).to_bytes(), model).reason


def test_word_swaps_are_accepted_up_to_the_margin_of_their_worst_text():
    table = tiny.normal(np.random.default_rng(0), 9, 3) * 0.3 + X[0]
    model, tokens = replace(network("gru"), embedding=Embedding(table)), np.array([0, 3, 6])
    synonyms = {k: [k + 1, k + 2] for k in tokens.tolist()}
    asked = Claim(synonyms=synonyms, max_words=2, arithmetic="real").pose(model, tokens)
    cover = Cover(asked, forward_plan(asked.program, QUICK), keep=True)
    cover.bound_on_grids(cover.cut(0, 3, 0.5), 2, NEVER)
    proof, texts = closed(asked, cover), np.array(list(product(range(3), repeat=3)))
    logits = model.unroll(3).run(table[tokens + texts])
    margins = logits[:, asked.label] - np.delete(logits, asked.label, 1).max(1)
    for most in range(4):
        worst = float(margins[(texts > 0).sum(1) <= most].min())
        for by in (-1e-9, 1e-9) if most else ():
            claim = replace(proof.claim, min_margin=worst + by)
            altered = replace(proof, claim=claim, change=proof.change | {"most": most})
            assert check(altered.to_bytes(), model).accepted == (by < 0)
