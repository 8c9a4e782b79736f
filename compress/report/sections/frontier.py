"""The plans that were tried: why each was taken or left, and how to get it."""

from string import ascii_uppercase

from compress.records.cuts import Plan
from compress.records.prune_result import Baseline, FrontierPoint, PruneResult
from compress.report.sections import commands
from compress.report.table import Cell, Column, Table, as_estimate, change_column
from compress.report.verdict import MEGABYTE


def labelled(proof: PruneResult) -> dict[str, FrontierPoint | Baseline]:
    """The search's plans and then the other methods, by the letters that label them."""
    points: list[FrontierPoint | Baseline] = [*proof.ladder, *_compared(proof)]
    labels = {}
    for index, point in enumerate(points):
        rounds, letter = divmod(index, len(ascii_uppercase))
        labels[f"{ascii_uppercase[letter]}{rounds or ''}"] = point
    return labels


def _compared(proof: PruneResult) -> list[Baseline]:
    """The other methods. Where they answered the held-out questions, the bundle joins them."""
    methods = list(proof.baselines)
    chosen = next((point for point in proof.ladder if point.chosen), None)
    if chosen and any(method.held_out for method in methods):
        trial = chosen.model_dump(include=set(Baseline.model_fields))
        verdict = {"name": "this bundle", "change": proof.held_out.change, "held_out": True}
        methods.insert(0, Baseline.model_validate(trial | verdict))
    return methods


def name(point: FrontierPoint | Baseline) -> str:
    return (
        f"{point.name}, held out" if isinstance(point, Baseline) and point.held_out else point.name
    )


def reason(point: FrontierPoint | Baseline, proof: PruneResult) -> str:
    """Why the point was chosen, or was not."""
    if isinstance(point, Baseline):
        questions = "held-out" if point.held_out else "choosing"
        return f"For comparison, on the {questions} questions."
    if point.chosen:
        return "Chosen."
    if point.change.points < -proof.budget:
        return f"It lost {-point.change.points:.1f} points, which is over the budget."
    if point.expected < -proof.budget:
        return (
            f"Its score may be luck: its divergence predicts a loss of {-point.expected:.1f} "
            "points, which is over the budget."
        )
    chosen = next((other for other in proof.ladder if other.chosen), None)
    if chosen and point.speedup <= chosen.speedup:
        return "No faster than the chosen plan."
    if chosen and point.divergence < chosen.divergence:
        return "It timed faster, but cuts less. The search goes by the work saved: timing is noisy."
    return (
        f"Its divergence predicts {point.expected:+z.1f} points, and the search keeps a margin "
        "for noise inside the budget."
    )


def table(proof: PruneResult, plan: Plan | None) -> Table:
    columns = [
        Column("point"),
        Column("plan"),
        Column("trial speed-up", ".2f"),
        change_column(),
        Column("divergence, nats", ".2f"),
        Column("predicted, points", "+z.1f"),
        Column("disk MB", ".1f"),
        Column("outcome"),
        Column("to export it", command=True),
    ]
    rows: list[list[Cell]] = []
    for label, point in labelled(proof).items():
        expected = command = None
        if isinstance(point, FrontierPoint):
            expected = point.expected
            if point.plan_file:
                command = commands.export(point.plan_file, proof, plan)
        row: list[Cell] = [label, name(point), point.speedup, as_estimate(point.change)]
        row += [point.divergence, expected, point.size / MEGABYTE, reason(point, proof), command]
        rows.append(row)
    chosen = next((index for index, point in enumerate(proof.ladder) if point.chosen), None)
    return Table("frontier", columns, rows, chosen).without_empty_columns()


def paper_table(proof: PruneResult, plan: Plan | None) -> Table:
    columns = [
        Column("cut, by logits"),
        Column("in the plan"),
        Column("trial speed-up", ".2f"),
        change_column(),
        Column("measured on"),
        Column("to export it", command=True),
    ]
    rows: list[list[Cell]] = [
        [
            cut.name,
            "yes" if cut.taken else "no",
            cut.speedup,
            as_estimate(cut.change),
            cut.sample,
            commands.export(cut.plan_file, proof, plan),
        ]
        for cut in proof.famous_cuts
    ]
    return Table("paper-cuts", columns, rows)
