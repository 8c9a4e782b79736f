"""The first screen: whether to ship, what was done, what it gained and cost, and how surely."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from compress.records.analysis import Analysis
from compress.records.cuts import Plan
from compress.records.prune_result import Kept, PruneResult
from compress.records.timing import System
from compress.report import verdict
from compress.report.sections.commands import NextStep, next_steps, timed_without_its_gpu
from compress.report.sections.evidence import mild_findings
from compress.report.wording import counted, joined


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    details: Sequence[str]
    """What it is worked out from."""


@dataclass(frozen=True)
class Decision:
    status: Literal["proved", "met", "missed", "analyzed"]
    advice: str
    headline: str
    done: Sequence[str]
    figures: Sequence[Figure]
    caveats: Sequence[str]
    steps: Sequence[NextStep]


def after_pruning(proof: PruneResult, plan: Plan | None) -> Decision:
    status: Literal["proved", "met", "missed"]
    if not proof.met:
        status, advice = "missed", "Do not ship this bundle."
    elif proof.proved:
        status, advice = "proved", "Ship it."
    else:
        worst = -proof.held_out.change.low
        status, advice = "met", f"Ship it if you can risk losing {worst:.1f} points."
    if proof.met and timed_without_its_gpu(proof, plan):
        status, advice = "met", "Check it on a GPU before you ship it."
    return Decision(
        status=status,
        advice=advice,
        headline=verdict.headline(proof),
        done=_what_was_done(proof, plan),
        figures=[_speed(proof, plan), _size(proof), _cost(proof), _certainty(proof)],
        caveats=[verdict.baseline_sentence(proof), *verdict.qualifications(proof)],
        steps=next_steps(proof, plan),
    )


def after_analysis(analysis: Analysis) -> Decision:
    done = [f"Ran the studies: {', '.join(analysis.studies) or 'none'}."]
    figures = []
    mild = mild_findings(analysis)
    if analysis.cut_findings:
        done.append(f"Tested {counted(len(analysis.cut_findings), 'possible cut')} by corruption.")
    if mild and (step := mild[-1].step):
        cost = step.together
        figures = [
            Figure("Cheapest cuts", f"{len(mild)}", ["They are marked on the map below."]),
            Figure(
                "Would save",
                f"about {100 * step.saving:.1f}%",
                [f"of the sublayers' time on {step.target}, as estimated from their shapes."],
            ),
            Figure(
                "Would cost",
                f"{cost.value:z.3f} nats",
                [
                    f"95% interval {cost.low:z.3f} to {cost.high:z.3f}, on "
                    f"{mild[-1].questions:,} questions.",
                    "Pruning measures what that is in accuracy.",
                ],
            ),
        ]
    return Decision(
        status="analyzed",
        advice="Nothing to ship yet.",
        headline="Analyzed, not yet pruned.",
        done=done,
        figures=figures,
        caveats=[],
        steps=next_steps(None, None),
    )


def _what_was_done(proof: PruneResult, plan: Plan | None) -> list[str]:
    sentences = [verdict.NOTHING_PRUNED] if proof.pruned_nothing else _cuts(proof, plan)
    if proof.healing_minutes:
        sentences.append(f"Retrained it (healing) for {proof.healing_minutes:.1f} minutes.")
    elif plan and plan.healed:
        sentences.append("Retrained it (healing).")
    elif plan and plan.refit and plan.cuts:
        sentences.append("Refitted the weights that stay, with no retraining.")
    elif plan:
        sentences.append("It was not retrained.")
    if plan:
        device = "GPU" if plan.target == "cuda" else "CPU"
        sentences.append(f"Exported it in {plan.precision} for a {device}.")
    return sentences


def _cuts(proof: PruneResult, plan: Plan | None) -> list[str]:
    attention = [kept for kept in proof.kept if not kept.module.endswith(".ffn")]
    feed_forward = [kept for kept in proof.kept if kept.module.endswith(".ffn")]
    heads_gone = sum(kept.of - max(kept.for_question, kept.for_schema) for kept in attention)
    removed = [f"{heads_gone:,} of {sum(kept.of for kept in attention):,} attention heads"]
    removed += _channels_removed(feed_forward)
    sentence = f"Removed {joined(removed)}"
    if emptied := sum(kept.for_question == kept.for_schema == 0 for kept in proof.kept):
        sentence += f", with {counted(emptied, 'sublayer')} gone whole"
    sentences = [f"{sentence}."]
    cuts = plan.cuts if plan else ()
    if any(cut.keys != "all" and not cut.kind for cut in cuts):
        sentences.append("Blocked some attention paths.")
    if proof.schema_cache_hits is not None:
        layers = counted(len({kept.layer for kept in proof.kept if kept.cached}), "layer")
        sentences.append(
            f"Cached the schema in {layers}, for {proof.schema_cache_hits:.0%} of questions."
        )
    if dropping := [min(cut.layers) for cut in cuts if cut.kind == "drop"]:
        sentences.append(f"Dropped some of the schema's tokens from layer {min(dropping)} on.")
    if proof.focus:
        sentences.append(
            f"Filtered the schema, so that the model reads {proof.focus.kept:.0f} of "
            f"{proof.focus.tokens:.0f} tokens."
        )
    return sentences


def _channels_removed(feed_forward: Sequence[Kept]) -> list[str]:
    """The shares that each stack lost. Only the encoder's can differ by section."""
    phrases = []
    for module, whose in (
        ("decoder.ffn", "the decoder's feed-forward channels"),
        ("encoder.ffn", "the encoder's"),
    ):
        sublayers = [kept for kept in feed_forward if kept.module == module]
        total = sum(kept.of for kept in sublayers)
        for_question = f"{1 - sum(kept.for_question for kept in sublayers) / total:.0%}"
        for_schema = f"{1 - sum(kept.for_schema for kept in sublayers) / total:.0%}"
        aside = f" ({for_schema} for schema tokens)" if for_schema != for_question else ""
        phrases.append(f"{for_question} of {whose}{aside}")
    return phrases


def _speed(proof: PruneResult, plan: Plan | None) -> Figure:
    bundle, unpruned, *others = proof.benchmark.systems

    def times(system: System) -> str:
        text = f"{system.mean:.1f} → {verdict.bundle_ms_beside(system):.1f} ms"
        if system.questions == bundle.questions:
            return f"{text} a question"
        return f"{text} on the {system.questions:,} questions that both answered"

    details = [f"as fast as the {verdict.UNPRUNED_BUNDLE}: {times(unpruned)}."]
    details += [
        f"{other.slowdown:.2f}× as fast as {verdict.system_name(other)}: {times(other)}."
        for other in others
    ]
    if timed_without_its_gpu(proof, plan):
        details.append("These times are a CPU's, and say nothing of its speed on a GPU.")
        return Figure("Speed on a CPU", f"{unpruned.slowdown:.2f}×", details)
    return Figure("Speed", f"{unpruned.slowdown:.2f}×", details)


def _size(proof: PruneResult) -> Figure:
    bundle, *others = proof.benchmark.systems
    sizes = [f"{verdict.system_name(s)} {s.size / verdict.MEGABYTE:.1f} MB" for s in others]
    details = [
        f"on disk; {', '.join(sizes)}.",
        f"Parameters: {proof.clean_parameters / 1e6:.1f} → {proof.pruned_parameters / 1e6:.1f} "
        "million.",
    ]
    return Figure("Size", f"{bundle.size / verdict.MEGABYTE:.1f} MB", details)


def _cost(proof: PruneResult) -> Figure:
    outcome, baseline = proof.verdict, proof.held_out.clean
    details = [
        f"in {proof.metric} accuracy: baseline {outcome.baseline:.1f}, "
        f"bundle {outcome.bundle:.1f}.",
        f"Of {baseline.questions - baseline.gold_errors:,} held-out answers, it broke "
        f"{outcome.change.lost:,} and fixed {outcome.change.gained:,}.",
    ]
    return Figure("Accuracy", f"{outcome.change.points:+z.1f} points", details)


def _certainty(proof: PruneResult) -> Figure:
    change = proof.held_out.change
    interval = f"{change.low:+z.1f} to {change.high:+z.1f}"
    return Figure("How sure", interval, ["is the 95% interval.", verdict.certainty(proof)])
