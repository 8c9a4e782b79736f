"""The model card of a folder in another library's format."""

from collections import Counter

from compress.data.prompt import Prompt
from compress.db.schema import Schema, Table
from compress.records.cuts import Plan
from compress.records.export_result import ExportResult
from compress.records.paths import MODULE_NAMES
from compress.records.templates import as_toml, template_of
from compress.report import verdict
from compress.report.page import fill

_EXAMPLE = Schema("shop", (Table("product", ("name", "price")),))


def summary(result: ExportResult) -> list[str]:
    outcome, (own, unpruned) = result.verdict, result.benchmark.systems
    return [
        verdict.headline(outcome),
        f"On {outcome.questions:,} held-out questions, {outcome.metric} accuracy went from "
        f"{outcome.baseline:.1f} to {outcome.bundle:.1f}: {outcome.change}.",
        "The baseline is the unpruned model in fp32. Both decode greedily, with no other help.",
        f"It answers in {own.mean:.1f} ms on average, {unpruned.slowdown:.2f} times as fast as the "
        f"unpruned model in {unpruned.name}.",
    ]


def model_card(result: ExportResult, plan: Plan) -> str:
    template = template_of(result.input_format)
    example = Prompt("How many products are there?", _EXAMPLE, [], 0, {}, template=template)
    evidence = _evidence_rows(result, plan)
    return fill(
        "card.md",
        result=result,
        plan=plan,
        summary=summary(result),
        example=example.text,
        toml=as_toml(template),
        cuts=_table(_cut_rows(result)),
        evidence=_table(evidence) if len(evidence) > 1 else "",
        speed=_table(verdict.speed_rows(result.benchmark)),
        resources=_table(verdict.resource_rows(result.benchmark)),
    )


def _cut_rows(result: ExportResult) -> verdict.Rows:
    before, after = Counter[str](), Counter[str]()
    for kept in result.kept:
        units = "channels" if kept.module.endswith(".ffn") else "heads"
        name = f"{units} of {MODULE_NAMES[kept.module]}"
        before[name] += kept.of
        after[name] += kept.for_question
    rows = [[name, f"{before[name]:,}", f"{after[name]:,}"] for name in before]
    return [["", "before", "after"], *rows]


def _evidence_rows(result: ExportResult, plan: Plan) -> verdict.Rows:
    taken = {name for cut in plan.cuts for name in cut.evidence or ()}
    rows = [["finding", "what goes", "how it was tested", "cost alone", "with those before"]]
    for finding in result.findings:
        if finding.id in taken and finding.step:
            costs = [f"{cost.value:z.3f}" for cost in (finding.alone, finding.step.together)]
            rows.append([finding.id, finding.summary, finding.corruption, *costs])
    return rows


def _table(rows: verdict.Rows) -> str:
    header, *body = verdict.for_pruned_files(rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
