"""All that a run's report says, from which both the page and the Markdown are written."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from compress.records.analysis import Analysis
from compress.records.cuts import Plan
from compress.records.prune_result import PruneResult
from compress.report.charts import frontier, model_map, waterfall
from compress.report.charts.chart import Chart
from compress.report.sections import decision, evidence, removals
from compress.report.sections.model_map import ModelMap, of_counts


@dataclass(frozen=True)
class Contents:
    analysis: Analysis
    proof: PruneResult | None
    plan: Plan | None
    """The plan that the result is of. Without it, the report counts what was removed."""
    with_text: bool
    """Whether the report may hold questions, queries, cells and names from the data."""

    @property
    def title(self) -> str:
        if not self.with_text:
            return "compress: a model on a data set"
        # Reports get shared, so they name the model and the data without their paths.
        subject = self.analysis.subject
        return f"compress: {Path(subject.model).name} on {Path(subject.data).name}"

    @cached_property
    def decision(self) -> decision.Decision:
        if self.proof:
            return decision.after_pruning(self.proof, self.plan)
        return decision.after_analysis(self.analysis)

    @cached_property
    def cuts(self) -> list[evidence.Justified]:
        """The plan's cuts or, before pruning, the cheapest that the analysis found."""
        if self.proof is None:
            mild = evidence.mild_findings(self.analysis)
            found = removals.of_findings(mild, self.analysis.subject.shape)
        else:
            found = removals.of_plan(self.plan, self.analysis) if self.plan else []
        return evidence.justify(found, self.analysis, self.proof)

    @cached_property
    def charts(self) -> dict[str, Chart]:
        """Those that the records have figures for, by name."""
        proof, charts = self.proof, []
        description = "The model's layers, heads, paths and channels, with the cuts marked."
        if proof and not self.plan:
            charts.append(model_map.chart(of_counts(proof.kept), description))
        elif proof or self.cuts:
            stacks = ModelMap(self.analysis, self.cuts, proof.kept if proof else ()).stacks()
            charts.append(model_map.chart(stacks, description))
        if proof:
            charts.append(waterfall.chart(proof))
            if proof.ladder or proof.baselines:
                charts.append(frontier.chart(proof))
        return {chart.name: chart for chart in charts}
