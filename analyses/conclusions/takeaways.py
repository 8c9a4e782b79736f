"""The paper's takeaways, each tested on this model."""

from typing import NamedTuple

from compress.records.analysis import Check, Estimate, Outcome, Study, Takeaway


class _Criterion(NamedTuple):
    """One of a study's estimates must be above a threshold."""

    name: str
    study: str
    estimate: str
    """A key of the study's `estimates`."""
    paper: float
    """The paper's figure, for its T5-large."""
    above: float = 0.0


class _Claim(NamedTuple):
    title: str
    text: str
    criteria: list[_Criterion]


_CLAIMS = [
    _Claim(
        "Takeaway 1",
        "Tuning keeps the names in the encodings, and improves their hold on links between nodes.",
        [
            _Criterion(
                "names spelled back from their encodings",
                study="probing",
                estimate="names",
                paper=0.965,
                above=0.8,
            ),
            _Criterion(
                "link accuracy, tuned minus pretrained",
                study="probing",
                estimate="links, tuned over pretrained",
                paper=0.018,
            ),
            _Criterion(
                "link accuracy, pretrained minus random",
                study="probing",
                estimate="links, pretrained over random",
                paper=0.509,
            ),
        ],
    ),
    _Claim(
        "Takeaway 2",
        "Encodings are ego-centric: a name's own encoding is what predicts it.",
        [
            _Criterion(
                "confidence in columns with the context zeroed",
                study="states",
                estimate="without the context",
                paper=0.985,
                above=0.85,
            ),
            _Criterion(
                "the same, minus that with the self-node zeroed",
                study="states",
                estimate="zeroed",
                paper=0.461,
            ),
            _Criterion(
                "restoring the self-node, minus restoring the context",
                study="states",
                estimate="restored",
                paper=0.577,
            ),
        ],
    ),
    _Claim(
        "Takeaway 3",
        "Fusion is duplicated: the encoder and the decoder can each do without the other's.",
        [
            _Criterion(
                "confidence in columns without S→T, by weights",
                study="fusion",
                estimate="without the encoder's",
                paper=0.907,
                above=0.85,
            ),
            _Criterion(
                "the same without cross-attention to T",
                study="fusion",
                estimate="without the decoder's",
                paper=0.906,
                above=0.85,
            ),
            _Criterion(
                "what both cuts cost beyond the two alone",
                study="fusion",
                estimate="joint cost",
                paper=0.182,
                above=0.05,
            ),
        ],
    ),
    _Claim(
        "Takeaway 4",
        "The encoder's attention tells which columns are relevant.",
        [
            _Criterion(
                "the probe's F1 minus that of text match",
                study="relevance",
                estimate="over text match",
                paper=0.258,
            ),
            _Criterion(
                "the probe's F1 minus the full model's",
                study="relevance",
                estimate="over the model",
                paper=-0.055,
                above=-0.1,
            ),
        ],
    ),
    _Claim(
        "Takeaway 5",
        "Cross-attention to the text predicts syntax, and to the structure selects nodes.",
        [
            _Criterion(
                "without →T: confidence in columns minus syntax",
                study="attention",
                estimate="cross →T, columns over syntax",
                paper=0.055,
            ),
            _Criterion(
                "without →S: confidence in syntax minus columns",
                study="attention",
                estimate="cross →S, syntax over columns",
                paper=0.630,
            ),
            _Criterion(
                "without →T: errors of semantics minus nodes, per answer",
                study="errors",
                estimate="text, semantics over nodes",
                paper=0.90,
            ),
            _Criterion(
                "without →S: errors of nodes minus semantics, per answer",
                study="errors",
                estimate="structure, nodes over semantics",
                paper=0.94,
            ),
        ],
    ),
    _Claim(
        "Takeaway 6",
        "The decoder's low layers see to syntax, and its high layers to nodes and meaning.",
        [
            _Criterion(
                "low-level syntax errors per answer, low cut minus high",
                study="errors",
                estimate="low syntax, low over high",
                paper=1.10,
            ),
            _Criterion(
                "errors of meaning per answer, high cut minus low",
                study="errors",
                estimate="meaning, high over low",
                paper=0.50,
            ),
        ],
    ),
    _Claim(
        "The low layers",
        "The encoder's low half does not need the schema's attention to the question.",
        [
            _Criterion(
                "points of execution accuracy, S→T cut by logits",
                study="end-to-end",
                estimate="low",
                paper=-1.6,
                above=-5,
            ),
            _Criterion(
                "the same, minus that for the high half",
                study="end-to-end",
                estimate="low over high",
                paper=22.9,
            ),
        ],
    ),
]


def takeaways(studies: dict[str, Study]) -> tuple[Takeaway, ...]:
    """Judges each of the paper's claims. One whose studies have not been run is unclear."""
    judged = []
    for claim in _CLAIMS:
        checks = [_check(criterion, studies) for criterion in claim.criteria]
        outcome = _overall_outcome(checks)
        judged.append(Takeaway(title=claim.title, claim=claim.text, outcome=outcome, checks=checks))
    return tuple(judged)


def _check(criterion: _Criterion, studies: dict[str, Study]) -> Check:
    study = studies.get(criterion.study)
    measured = study.estimates.get(criterion.estimate) if study else None
    return Check(
        name=criterion.name,
        paper=criterion.paper,
        own=measured,
        above=criterion.above,
        outcome=_outcome(measured, criterion.above),
    )


def _outcome(measured: Estimate | None, threshold: float) -> Outcome:
    if measured is None or measured.low <= threshold <= measured.high:
        return "unclear"
    return "holds" if measured.low > threshold else "fails"


def _overall_outcome(checks: list[Check]) -> Outcome:
    """A claim fails when any of its checks does, and holds when all do."""
    outcomes = {check.outcome for check in checks}
    if "fails" in outcomes:
        return "fails"
    return "holds" if outcomes == {"holds"} else "unclear"
