"""Schema linking: whether a column's attention tells that the query needs it (Table 7)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from analyses.samples import enough_to_train_probe, probe_test_questions, probe_training_set
from compress.data.example import Example
from compress.data.prompt import Node, Prompt
from compress.data.relations import text_match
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
_MIN_DISCREPANCY = 2.0
_MIN_FEATURES = 16
_MAX_ITERATIONS = 1000
_DROP_THRESHOLDS = (0.02, 0.1)
_COMMA_TOKENS = 2
"""The separator before a column, which is hidden with it."""


@dataclass(frozen=True)
class LabelledColumns:
    """The columns of some questions' inputs. Every field has one entry for each column."""

    questions: np.ndarray
    """The index of the column's question, among those given."""
    nodes: list[Node]
    attention: np.ndarray
    """[column, layer, head, section]"""
    relevant: np.ndarray
    """Whether the gold query names it."""


def labelled_columns(
    lab: Lab, examples: Sequence[Example], prompts: Sequence[Prompt]
) -> LabelledColumns:
    """Measures where each column attends, and labels it by the gold query."""
    by_question = column_attention(lab.model, prompts)
    questions, nodes = [], []
    for index, columns in enumerate(by_question):
        questions += [index] * len(columns.nodes)
        nodes += columns.nodes
    attention = np.concatenate([columns.attention for columns in by_question])
    gold = [example.query for example in examples]
    relevant = _named_in(lab, examples, gold, np.array(questions), nodes)
    return LabelledColumns(np.array(questions), nodes, attention, relevant)


def study(lab: Lab) -> Study:
    """Compares a probe on attention weights with the model's answers, and with text match."""
    train = labelled_columns(lab, *probe_training_set(lab, _TRAINING_QUESTIONS))
    if train.relevant.all() or not train.relevant.any():
        return Study()
    questions = probe_test_questions(lab)
    examples = [lab.examples[index] for index in questions]
    test = labelled_columns(lab, examples, [lab.prompts[index] for index in questions])
    probs, converged = _probe(train, test, lab.model.shape.encoder_layers)
    converged = converged and enough_to_train_probe(lab, _TRAINING_QUESTIONS)

    in_answers = _named_in(lab, examples, lab.answers((), questions), test.questions, test.nodes)
    by_probe = _confusion(probs > 0.5, test.relevant)
    by_model = _confusion(in_answers, test.relevant)
    by_text_match = _confusion(_exact_text_matches(examples, test), test.relevant)
    scores = {
        "attention and logistic regression": _scores(by_probe),
        "full model": _scores(by_model),
        "exact text match": _scores(by_text_match),
    }
    estimates = {}
    if converged:
        groups = [examples[index].group for index in test.questions]
        estimates = {
            "over text match": _f1_difference(by_probe, by_text_match, groups),
            "over the model": _f1_difference(by_probe, by_model, groups),
        }
    caveat = "" if converged else ", and did not converge"
    note = (
        f"{len(test.nodes):,} columns in {lab.describe(questions)}. The probe was fitted to "
        f"{len(train.nodes):,} columns of training questions{caveat}."
    )
    grids = [Grid.of("Column relevance (Table 7)", note, scores), _dropping_grid(lab, train)]
    return Study(grids=grids, estimates=estimates)


def _probe(train: LabelledColumns, test: LabelledColumns, layers: int) -> tuple[np.ndarray, bool]:
    """Fits a logistic regression to the attention weights of the first `layers`.

    Returns each test column's probability of being relevant, and whether the fit converged. The
    features are those where relevant and other columns differ, by the discrepancy of Table 13.
    """
    train_features = train.attention[:, :layers].reshape(len(train.nodes), -1)
    test_features = test.attention[:, :layers].reshape(len(test.nodes), -1)
    relevant = train_features[train.relevant].mean(0) + 0.01
    other = train_features[~train.relevant].mean(0) + 0.01
    discrepancy = abs(relevant / other - other / relevant + relevant - other)
    largest = np.sort(discrepancy)[-_MIN_FEATURES:]
    selected = discrepancy >= min(_MIN_DISCREPANCY, largest[0])
    probe = LogisticRegression(max_iter=_MAX_ITERATIONS)
    probe.fit(train_features[:, selected], train.relevant)
    probs = probe.predict_proba(test_features[:, selected])[:, 1]
    return probs, probe.n_iter_[0] < _MAX_ITERATIONS


def _dropping_grid(lab: Lab, train: LabelledColumns) -> Grid:
    """What it costs to hide unlikely columns from the high layers and from the decoder."""
    shape = lab.model.shape
    high_layers = shape.ranges("encoder.self")["high"]
    questions = lab.sample(lab.choosing, lab.size(_DROPPING_QUESTIONS))
    prompts = [lab.prompts[index] for index in questions]
    columns = labelled_columns(lab, [lab.examples[index] for index in questions], prompts)
    probs, _ = _probe(train, columns, layers=max(high_layers[0], 1))
    # The tokens to hide are marked as the self-node, a section that a cut can name.
    cuts = [
        Cut(module="encoder.self", layers=high_layers, keys="node"),
        Cut(module="decoder.cross", layers=range(shape.decoder_layers), keys="node"),
    ]
    clean = lab.score(questions, lab.answers((), questions))
    total_tokens = sum(len(prompt.ids) for prompt in prompts)
    rows = {}
    for threshold in _DROP_THRESHOLDS:
        marked = _mark_as_self_node(prompts, columns, probs < threshold)
        answers = [
            unaided_sql(ids, marked[index].schema, lab.vocabulary)
            for index, ids in sorted(generate(mask(lab.model, cuts), marked))
        ]
        change = lab.change(questions, clean, lab.score(questions, answers))
        hidden_tokens = sum(len(prompt.node) for prompt in marked)
        rows[f"under {threshold:g}"] = {
            "share of tokens kept": 1 - hidden_tokens / total_tokens,
            "change in execution": change.points,
            "from": change.low,
            "to": change.high,
        }
    note = (
        "A probe on the low layers hides the columns that it finds unlikely from the high layers "
        "and from cross-attention. In points, with the 95% interval, on "
        f"{lab.describe(questions)} of the choosing half."
    )
    return Grid.of("Dropping columns by the probe", note, rows)


def _mark_as_self_node(
    prompts: Sequence[Prompt], columns: LabelledColumns, selected: np.ndarray
) -> list[Prompt]:
    """The prompts, with the tokens of all their selected columns as the self-node."""
    positions: list[list[int]] = [[] for _ in prompts]
    for node, index, is_selected in zip(columns.nodes, columns.questions, selected, strict=True):
        if is_selected:
            positions[index] += range(node.span.start - _COMMA_TOKENS, node.span.stop)
    return [replace(prompt, node=tuple(positions[index])) for index, prompt in enumerate(prompts)]


def _named_in(
    lab: Lab,
    examples: Sequence[Example],
    queries: Sequence[str],
    questions: np.ndarray,
    nodes: list[Node],
) -> np.ndarray:
    """For each node, whether the query of its question names it as a column."""
    names = []
    for example, query in zip(examples, queries, strict=True):
        terms = target(query, example.schema, lab.vocabulary).terms
        names.append({term.text for term in terms if term.kind == "column"})
    named = [node.name in names[index] for node, index in zip(nodes, questions, strict=True)]
    return np.array(named, bool)


def _exact_text_matches(examples: Sequence[Example], columns: LabelledColumns) -> np.ndarray:
    """For each column, whether its question holds its whole name."""
    matches = [
        text_match(node.column or "", examples[index].question)
        for node, index in zip(columns.nodes, columns.questions, strict=True)
    ]
    return np.array([match == "exact" for match in matches])


def _confusion(predicted: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """[column, 3]: whether it is a true positive, a false positive, or a false negative."""
    return np.column_stack([predicted & relevant, predicted & ~relevant, ~predicted & relevant])


def _f1(counts: np.ndarray) -> np.ndarray:
    """From sums [..., 3] of `_confusion`."""
    true_positives = counts[..., 0]
    return 2 * true_positives / np.maximum(true_positives + counts.sum(-1), 1e-9)


def _f1_difference(first: np.ndarray, second: np.ndarray, groups: list[str]) -> Estimate | None:
    both = np.column_stack([first, second])
    return estimate(both, groups, lambda sums: _f1(sums[:, :3]) - _f1(sums[:, 3:]))


def _scores(confusion: np.ndarray) -> dict[str, float]:
    counts = confusion.sum(0)
    true_positives, false_positives, false_negatives = counts.tolist()
    return {
        "accuracy": 1 - (false_positives + false_negatives) / len(confusion),
        "precision": true_positives / max(true_positives + false_positives, 1),
        "recall": true_positives / max(true_positives + false_negatives, 1),
        "F1": float(_f1(counts)),
    }
