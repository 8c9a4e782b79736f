"""Runs for the report's tests: the stored one, and one made up in the shape of t5-base."""

import random
from functools import cache
from pathlib import Path

from compress.records.analysis import (
    Analysis,
    CutFinding,
    Estimate,
    Exhibit,
    Grid,
    Step,
    Study,
)
from compress.records.cuts import Cut, Focus, Plan, Shape
from compress.records.prune_result import (
    Baseline,
    Changed,
    FocusEffect,
    Kept,
    Part,
    PruneResult,
)
from compress.records.run import Run
from compress.records.scores import Difference

STORED = Path(__file__).parents[1] / "records" / "version-1"
HOSTILE = "</script><script>alert(1)</script>"
SHAPE = Shape(encoder_layers=12, decoder_layers=12, heads=12, channels=3072)
FOCUS = Focus(tables=0.04, columns=0.0)
ATTENTION = ("encoder.self", "decoder.self", "decoder.cross")
TAKEN = 36
"""How many of the findings the plan takes."""


def _cuts_by_finding():
    """No two findings name the same head or channel."""
    rng = random.Random(0)
    found = [
        [Cut.caching(3)],
        [Cut(module="decoder.cross", layers=[11])],
        [Cut.dropping([3, 6], range(8, 12))],
        [Cut(module="decoder.cross", layers=[10], heads=[0, 1, 5], keys="T")],
    ]
    places = [(layer, head) for layer in range(10) for head in range(12)]
    heads = {module: rng.sample(places, len(places)) for module in ATTENTION}
    for turn in range(11):
        for module in ATTENTION:
            batch = heads[module][7 * turn : 7 * turn + 7]
            found.append([Cut.removing(module, [layer], [head]) for layer, head in batch])
        for module, queries in (("encoder.ffn", "S"), ("decoder.ffn", "all")):
            channels = [range(270 * turn, 270 * turn + 50 + 20 * layer) for layer in range(12)]
            found.append([Cut.removing(module, [n], channels[n], queries) for n in range(12)])
    return found


@cache
def findings():
    found = []
    for index, cuts in enumerate(_cuts_by_finding(), 1):
        cost, together = 0.002 * index, 0.001 * index**2
        step = Step(
            target="cpu",
            together=Estimate(value=together, low=0.8 * together, high=1.2 * together),
            saving=0.012 * index,
        )
        found.append(
            CutFinding(
                id=f"f{index}",
                study="redundancy",
                summary=f"some of {cuts[0].module}",
                cuts=cuts,
                corruption="Replaced by its mean, with the rest of the sublayer refitted",
                questions=120,
                alone=Estimate(value=cost, low=cost / 2, high=2 * cost),
                saving=0.01 + 0.001 * (index % 5),
                step=step if index < 57 else None,
            )
        )
    focus = {"id": "focus", "cuts": (), "focus": FOCUS, "corruption": "Filtered", "step": None}
    return (*found, found[0].model_copy(update=focus))


def analysis():
    stored = Analysis.read(STORED / "analysis.json")
    cells = {"=1+1": {"low": 0.5, "high": None}, "kept": {"low": 0.015, "high": 0.3}}
    grid = Grid.of("What the others can stand in for", "In nats.", cells, "high")
    exhibit = Exhibit(title="An error", question=HOSTILE, queries={"gold": HOSTILE}, maps=[grid])
    return stored.model_copy(
        update={
            "subject": stored.subject.model_copy(update={"shape": SHAPE}),
            "cut_findings": findings(),
            "studies": {"redundancy": Study(grids=[grid], exhibits=[exhibit])},
            "findings": (),
        }
    )


@cache
def plan(target="cpu"):
    cuts = [
        cut.model_copy(update={"evidence": (finding.id,)})
        for finding in findings()[:TAKEN]
        for cut in finding.cuts
    ]
    return Plan(cuts=cuts, focus=FOCUS, refit=True).retargeted(target)


def _kept(cuts):
    kept = []
    for module in (*ATTENTION, "encoder.ffn", "decoder.ffn"):
        of = SHAPE.units(module)
        for layer in range(12):
            here = [cut for cut in cuts if cut.module == module and layer in cut.layers]
            gone = {"all": 0, "S": 0}
            for cut in here:
                if cut.keys == "all":
                    gone[cut.queries] += len(cut.units or range(of))
            left = of - gone["all"]
            kept.append(
                Kept(
                    module=module,
                    layer=layer,
                    of=of,
                    for_question=left,
                    for_schema=left - gone["S"],
                    cached=any(cut.kind == "cache" for cut in here),
                )
            )
    return tuple(kept)


def result(of_plan, met=True):
    stored = PruneResult.read(STORED / "prune.json")
    evidence = {}
    for cut in of_plan.cuts:
        evidence.setdefault(cut.kind or cut.module, {})[cut.evidence[0]] = None
    parts = [Part(name=name, evidence=[*ids], speedup=1.06) for name, ids in evidence.items()]
    ladder = [
        point.model_copy(update={"plan_file": f"plans/{index}.json"})
        for index, point in enumerate(stored.ladder)
    ]
    last = stored.ladder[-1]
    other = Baseline(**last.model_dump(exclude={"expected", "chosen", "plan_file"}))
    bundle, unpruned, stock = stored.benchmark.systems
    unpruned = unpruned.model_copy(update={"questions": 60, "mean": 131.0, "slowdown": 2.2})
    systems = (bundle, unpruned, stock)
    hostile = Changed(
        question=f"={HOSTILE}",
        database=HOSTILE,
        gold="select 1",
        clean="select a from b",
        pruned=f"select {HOSTILE} from b",
        fixed=True,
    )
    change = Difference(points=100 * (1 - 8) / 75, low=-17, high=-2, gained=1, lost=8)
    pruned = stored.held_out.pruned.model_copy(update={"execution": 60.0})
    return stored.model_copy(
        update={
            "held_out": stored.held_out.model_copy(update={"change": change, "pruned": pruned}),
            "budget": 10.0 if met else 1.0,
            "met": met,
            "kept": _kept(of_plan.cuts),
            "parts": tuple(parts),
            "cuts_speedup": 1.6,
            "focus": FocusEffect(speedup=1.4, tokens=170, kept=90),
            "schema_cache_hits": 0.98 if of_plan.target == "cpu" else None,
            "ladder": tuple(ladder),
            "baselines": (other.model_copy(update={"name": "magnitude", "speedup": 1.3}),),
            "famous_cuts": (),
            "points_per_nat": 1.9,
            "changed": (*stored.changed * 4, hostile),
            "benchmark": stored.benchmark.model_copy(
                update={"systems": systems, "machine": "CPU: any, 2 cores"}
            ),
        }
    )


def write_run(folder, target="cpu", met=True, pruned=True):
    run = Run(folder)
    run.other_plans.mkdir(parents=True)
    analysis().write(run.analysis)
    if pruned:
        chosen = plan(target)
        proof = result(chosen, met)
        chosen.save(run.plan)
        proof.write(run.proof)
        for point in proof.ladder:
            chosen.save(folder / point.plan_file)
    return run
