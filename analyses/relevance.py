"""Whether a column's attention tells that the query needs it (Table 7)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from compress.data.example import Example
from compress.data.relations import text_match
from compress.data.serialise import Node, Prompt
from compress.data.terms import target
from compress.decoding.postprocess import unaided_sql
from compress.interventions.attention_maps import column_attention
from compress.interventions.lab import Lab
from compress.model.inference.generation import generate
from compress.model.masks import mask
from compress.records.analysis import Estimate, Grid, Study
from compress.records.cuts import Cut
from compress.scoring.intervals import estimate

_TRAINING_QUESTIONS = 400
_DROPPING_QUESTIONS = 100
_DISCREPANCY = 2.0
_MIN_FEATURES = 16
_MAX_ITERATIONS = 1000
_KEPT_ABOVE = (0.02, 0.1)


@dataclass(frozen=True)
class Columns:
    owners: np.ndarray
    """Each column's question, as its place among those given."""
    nodes: list[Node]
    attention: np.ndarray
    relevant: np.ndarray


def columns(lab: Lab, examples: Sequence[Example], prompts: Sequence[Prompt]) -> Columns:
    found = column_attention(lab.model, prompts, lab.vocabulary)
    owners = np.array([place for place, own in enumerate(found) for _ in own.nodes])
    nodes = [node for own in found for node in own.nodes]
    relevant = _named(lab, examples, [example.query for example in examples], owners, nodes)
    return Columns(owners, nodes, np.concatenate([own.attention for own in found]), relevant)


def study(lab: Lab) -> Study:
    taught = columns(lab, *lab.training_sample(_TRAINING_QUESTIONS))
    if taught.relevant.all() or not taught.relevant.any():
        return Study()
    questions = lab.unseen_sample()
    examples = [lab.examples[index] for index in questions]
    asked = columns(lab, examples, [lab.prompts[index] for index in questions])
    chances, converged = _probe(taught, asked, lab.model.shape.encoder_layers)
    converged &= lab.can_teach(_TRAINING_QUESTIONS)
    owned = zip(asked.nodes, asked.owners, strict=True)
    guesses = {
        "attention and logistic regression": chances > 0.5,
        "full model": _named(lab, examples, lab.answers((), questions), asked.owners, asked.nodes),
        "exact text match": np.array(
            [
                text_match(node.column or "", examples[owner].question) == "exact"
                for node, owner in owned
            ]
        ),
    }
    counts = {name: _counts(own, asked.relevant) for name, own in guesses.items()}
    probe, model, text = counts.values()
    groups = [examples[owner].group for owner in asked.owners]

    def lead(other: np.ndarray) -> Estimate | None:
        both = np.column_stack([probe, other])
        return estimate(both, groups, lambda sums: _f1(sums[:, :3]) - _f1(sums[:, 3:]))

    note = (
        f"{len(asked.nodes):,} columns in {lab.describe(questions)}. The probe was fitted to "
        f"{len(taught.nodes):,} columns of training "
        f"questions{'' if converged else ', and did not converge'}."
    )
    scores = {name: _scores(own.sum(0), len(own)) for name, own in counts.items()}
    return Study(
        grids=[Grid.of("Column relevance (Table 7)", note, scores), _dropping(lab, taught)],
        estimates={"over text match": lead(text), "over the model": lead(model)}
        if converged
        else {},
    )


def _probe(taught: Columns, asked: Columns, layers: int) -> tuple[np.ndarray, bool]:
    """It reads the first `layers`, where relevant and other columns differ as Table 13 marks."""
    known, new = (own.attention[:, :layers].reshape(len(own.nodes), -1) for own in (taught, asked))
    x, y = (known[chosen].mean(0) + 0.01 for chosen in (taught.relevant, ~taught.relevant))
    discrepancy = abs(x / y - y / x + x - y)
    chosen = discrepancy >= min(_DISCREPANCY, np.sort(discrepancy)[-_MIN_FEATURES:][0])
    probe = LogisticRegression(C=1.0, max_iter=_MAX_ITERATIONS).fit(
        known[:, chosen], taught.relevant
    )
    return probe.predict_proba(new[:, chosen])[:, 1], probe.n_iter_[0] < _MAX_ITERATIONS


def _dropping(lab: Lab, taught: Columns) -> Grid:
    """The columns that the probe finds unlikely, hidden from the high layers and the decoder."""
    shape, questions = lab.model.shape, lab.sample(lab.choosing, lab.size(_DROPPING_QUESTIONS))
    prompts, high = (
        [lab.prompts[index] for index in questions],
        shape.ranges("encoder.self")["high"],
    )
    asked = columns(lab, [lab.examples[index] for index in questions], prompts)
    chances, rows = _probe(taught, asked, max(high[0], 1))[0], {}
    cuts = [
        Cut(module="encoder.self", layers=high, keys="node"),
        Cut(module="decoder.cross", layers=range(shape.decoder_layers), keys="node"),
    ]
    clean = lab.score(questions, lab.answers((), questions))
    for least in _KEPT_ABOVE:
        hidden: list[list[int]] = [[] for _ in prompts]
        for node, owner, chance in zip(asked.nodes, asked.owners, chances, strict=True):
            # The comma before a column goes with it.
            hidden[owner] += range(node.span.start - 2, node.span.stop) if chance < least else ()
        marked = [replace(p, node=tuple(own)) for p, own in zip(prompts, hidden, strict=True)]
        answers = [
            unaided_sql(ids, marked[n].schema, lab.vocabulary)
            for n, ids in sorted(generate(mask(lab.model, cuts), marked))
        ]
        change = lab.change(questions, clean, lab.score(questions, answers))
        rows[f"under {least:g}"] = {
            "share of tokens kept": 1 - sum(map(len, hidden)) / sum(len(p.ids) for p in prompts),
            "change in execution": change.points,
            "from": change.low,
            "to": change.high,
        }
    note = (
        "A probe on the low layers hides the columns that it finds unlikely from the high layers "
        "and "
        f"from cross-attention. In points, with the 95% interval, on {lab.describe(questions)} of "
        "the choosing half."
    )
    return Grid.of("Dropping columns by the probe", note, rows)


def _named(
    lab: Lab,
    examples: Sequence[Example],
    queries: Sequence[str],
    owners: np.ndarray,
    nodes: list[Node],
) -> np.ndarray:
    names = [
        {t.text for t in target(query, e.schema, lab.vocabulary).terms if t.kind == "column"}
        for e, query in zip(examples, queries, strict=True)
    ]
    return np.array(
        [node.name in names[owner] for node, owner in zip(nodes, owners, strict=True)], bool
    )


def _counts(guessed: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """For each column: found, wrongly guessed, and missed."""
    return np.column_stack([guessed & relevant, guessed & ~relevant, ~guessed & relevant])


def _f1(sums: np.ndarray) -> np.ndarray:
    return 2 * sums[..., 0] / np.maximum(sums[..., 0] + sums.sum(-1), 1e-9)


def _scores(sums: np.ndarray, total: int) -> dict[str, float]:
    found, wrong, missed = sums.tolist()
    return {
        "accuracy": 1 - (wrong + missed) / total,
        "precision": found / max(found + wrong, 1),
        "recall": found / max(found + missed, 1),
        "F1": float(_f1(sums)),
    }
