"""The paper's takeaways, each put to this model. The paper's figures are for its T5-large."""

from typing import NamedTuple

from compress.records.analysis import Check, Estimate, Outcome, Study, Takeaway


class _Test(NamedTuple):
    name: str
    study: str
    estimate: str
    paper: float
    above: float = 0.0


_TAKEAWAYS: dict[str, tuple[str, list[_Test]]] = {
    "Takeaway 1": (
        "Tuning keeps the names in the encodings, and improves their hold on links between nodes.",
        [
            _Test("names spelled back from their encodings", "probing", "names", 0.965, 0.8),
            _Test(
                "link accuracy, tuned minus pretrained",
                "probing",
                "links, tuned over pretrained",
                0.018,
            ),
            _Test(
                "link accuracy, pretrained minus random",
                "probing",
                "links, pretrained over random",
                0.509,
            ),
        ],
    ),
    "Takeaway 2": (
        "Encodings are ego-centric: a name's own encoding is what predicts it.",
        [
            _Test(
                "confidence in columns with the context zeroed",
                "states",
                "without the context",
                0.985,
                0.85,
            ),
            _Test("the same, minus that with the self-node zeroed", "states", "zeroed", 0.461),
            _Test(
                "restoring the self-node, minus restoring the context", "states", "restored", 0.577
            ),
        ],
    ),
    "Takeaway 3": (
        "Fusion is duplicated: the encoder and the decoder can each do without the other's.",
        [
            _Test(
                "confidence in columns without S→T, by weights",
                "fusion",
                "without the encoder's",
                0.907,
                0.85,
            ),
            _Test(
                "the same without cross-attention to T",
                "fusion",
                "without the decoder's",
                0.906,
                0.85,
            ),
            _Test("what both cuts cost beyond the two alone", "fusion", "joint cost", 0.182, 0.05),
        ],
    ),
    "Takeaway 4": (
        "The encoder's attention tells which columns are relevant.",
        [
            _Test("the probe's F1 minus that of text match", "relevance", "over text match", 0.258),
            _Test(
                "the probe's F1 minus the full model's", "relevance", "over the model", -0.055, -0.1
            ),
        ],
    ),
    "Takeaway 5": (
        "Cross-attention to the text predicts syntax, and to the structure selects nodes.",
        [
            _Test(
                "without →T: confidence in columns minus syntax",
                "attention",
                "cross →T, columns over syntax",
                0.055,
            ),
            _Test(
                "without →S: confidence in syntax minus columns",
                "attention",
                "cross →S, syntax over columns",
                0.630,
            ),
            _Test(
                "without →T: errors of semantics minus nodes, per answer",
                "errors",
                "text, semantics over nodes",
                0.90,
            ),
            _Test(
                "without →S: errors of nodes minus semantics, per answer",
                "errors",
                "structure, nodes over semantics",
                0.94,
            ),
        ],
    ),
    "Takeaway 6": (
        "The decoder's low layers see to syntax, and its high layers to nodes and meaning.",
        [
            _Test(
                "low-level syntax errors per answer, low cut minus high",
                "errors",
                "low syntax, low over high",
                1.10,
            ),
            _Test(
                "errors of meaning per answer, high cut minus low",
                "errors",
                "meaning, high over low",
                0.50,
            ),
        ],
    ),
    "The low layers": (
        "The encoder's low half does not need the schema's attention to the question.",
        [
            _Test("points of execution accuracy, S→T cut by logits", "end-to-end", "low", -1.6, -5),
            _Test("the same, minus that for the high half", "end-to-end", "low over high", 22.9),
        ],
    ),
}


def takeaways(studies: dict[str, Study]) -> tuple[Takeaway, ...]:
    """One fails when any of its checks does, and holds when all do."""
    found = []
    for title, (claim, tests) in _TAKEAWAYS.items():
        checks = []
        for name, study, key, paper, above in tests:
            own = studies[study].estimates.get(key) if study in studies else None
            checks.append(
                Check(name=name, paper=paper, own=own, above=above, outcome=_outcome(own, above))
            )
        outcomes = {check.outcome for check in checks}
        outcome = (
            "fails" if "fails" in outcomes else "holds" if outcomes == {"holds"} else "unclear"
        )
        found.append(Takeaway(title=title, claim=claim, outcome=outcome, checks=checks))
    return tuple(found)


def _outcome(own: Estimate | None, above: float) -> Outcome:
    if own is None or own.low <= above <= own.high:
        return "unclear"
    return "holds" if own.low > above else "fails"
