"""What the model does not need, and what it would save: the findings that pruning cuts by."""

from analyses.redundancy import order, other_stand_ins, schema, sections
from analyses.redundancy.sublayers import layer_findings, sublayer_findings
from analyses.redundancy.workbench import Workbench
from compress.interventions.lab import Lab
from compress.progress import track
from compress.records.analysis import CutFinding, Study
from compress.records.cuts import LibraryFormat


def study(lab: Lab) -> tuple[Study, tuple[CutFinding, ...]]:
    """Returns the findings, and as the study the corruptions that no plan can hold."""
    bench = Workbench(lab)
    foci = list(track(schema.focus_findings(bench), "Filtering the schema"))
    of_schema = [
        *track(schema.cache_findings(bench), "Caching the schema"),
        *track(schema.token_findings(bench), "Dropping tokens"),
    ]
    sublayers = list(track(sublayer_findings(bench), "Whole sublayers"))
    one_section = list(track(sections.section_findings(bench), "Heads of one section"))
    grids = other_stand_ins.grids(bench, sublayers)

    for_gpu = list(track(order.ordered(bench, sublayers, "cuda"), "Cuts together, for a GPU"))
    # A finding has one step, so a sublayer is another finding in the CPU's order.
    candidates = of_schema + [_for_cpu(bench, finding) for finding in sublayers]
    for_cpu = list(track(order.ordered(bench, candidates, "cpu"), "Cuts together, for a CPU"))
    taken = {finding.id for finding in for_cpu + for_gpu}
    left = [finding for finding in of_schema + sublayers if finding.id not in taken]
    return Study(grids=grids, whole=True), (*foci, *for_cpu, *for_gpu, *left, *one_section)


def for_library(lab: Lab, name: LibraryFormat) -> tuple[CutFinding, ...]:
    """The findings that the library's files can hold, in their order."""
    bench = Workbench(lab, constants=name != "transformers")
    if name == "transformers":
        candidates = list(track(layer_findings(bench), "Whole layers"))
    else:
        sublayers = track(sublayer_findings(bench), "Whole sublayers")
        candidates = [_for_cpu(bench, finding) for finding in sublayers]
    return tuple(track(order.ordered(bench, candidates, name), f"Cuts together, for {name}"))


def _for_cpu(bench: Workbench, finding: CutFinding) -> CutFinding:
    update = {"id": f"{finding.id}-cpu", "saving": bench.saving(finding.cuts)}
    return finding.model_copy(update=update)
