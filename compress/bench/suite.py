"""A bundle beside the clean model and every peer that is installed."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compress import DEMO_MODEL
from compress.bench import backends, shapes
from compress.bench.benchmark_run import BenchmarkRun, machine
from compress.bench.process import Backend
from compress.bench.profile import profile
from compress.data import sampling
from compress.data.dataset import load_split
from compress.data.example import Example
from compress.data.serialise import serialise
from compress.data.terms import target
from compress.errors import CompressError
from compress.export.bundle.writer import export
from compress.model.batches import teacher_forced_batches
from compress.model.checkpoints.loading import Checkpoint, load
from compress.progress import track
from compress.records.cuts import Decoding, Device, Plan
from compress.records.manifest import DEMO_NAME, DRAFT_MODEL, DraftModel, Manifest
from compress.records.run import Run
from compress.records.timing import Benchmark
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import load_backend
from compress.scoring.scorer import Scorer

_RANGE_QUESTIONS, _BEAMS = 32, 4
_SLOW_QUESTIONS = 40
"""For the systems that are several times slower than the best peer."""


@dataclass(frozen=True)
class Settings:
    data: Path
    split: str
    limit: int
    peers: Path
    levers: bool
    decodings: bool
    """Time the other decodings in place of the peers."""
    threads: int
    device: Device
    shape: str | None
    """Time random weights of this shape in place of the bundle."""


def benchmark(
    bundle: Path, also: Sequence[Path], model: str | None, settings: Settings
) -> Benchmark:
    origin, everything = Manifest.of(bundle).origin, load_split(settings.data, settings.split)
    chosen_on = {
        digest for path in (bundle, *also) for digest in Manifest.of(path).origin.chosen_on
    }
    if not settings.peers.is_file():
        raise CompressError(f"There is no Python at {settings.peers}.")
    load_backend(
        BundleFiles(bundle), 1, settings.device
    )  # Or it would be refused minutes from now.
    checkpoint = load(model or _source_of(bundle), Manifest.of(bundle).input_format)
    if checkpoint.fingerprint != origin.fingerprint:
        raise CompressError(f"The bundle was not made from {checkpoint.name}. Name its --model.")
    unseen = [e for e in everything if sampling.group_digest(e) not in chosen_on]
    pool = unseen or everything
    picked = sampling.sample(pool, settings.limit)
    race = BenchmarkRun(
        [pool[index] for index in picked],
        checkpoint.vocabulary,
        settings.device,
        Manifest.of(bundle).matching,
    )
    others = [e for e in everything if e not in race.examples] or everything
    with tempfile.TemporaryDirectory() as scratch:
        if settings.shape:
            checkpoint = shapes.random_checkpoint(checkpoint, settings.shape)
        clean = _export_clean(checkpoint, bundle, others, Path(scratch) / "clean")
        ours = [
            backends.bundle(backends.BUNDLE, bundle),
            backends.bundle(backends.CLEAN_BUNDLE, clean),
            *(backends.bundle(f"{path.resolve().parent.name}/{path.name}", path) for path in also),
        ]
        levers = _levers(bundle, clean) if settings.levers else []
        levers += _decodings(bundle, clean) if settings.decodings else []
        peers, not_run = _peers(checkpoint, race, settings, Path(scratch) / "model")
        if settings.shape:
            ours = [shapes.forced(backends.bundle(backends.CLEAN_BUNDLE, clean, drafts=False))]
            levers, peers = [], list(map(shapes.forced, peers))
        field, scorer = [*ours, *levers, *peers], Scorer()
        threads = [settings.threads] * len(ours + levers)
        threads += [race.best_threads(p, settings.threads) for p in track(peers, "Peers' threads")]
        laps = race.run(field, threads)
        rates = {
            entrant.name: race.throughput(entrant, settings.threads)
            for entrant in track([*ours, *peers], "Many questions at once")
        }
        systems = [
            race.summarise(entrant, own, laps[0], scorer).model_copy(
                update={"throughput": rates.get(entrant.name)}
            )
            for entrant, own in zip(field, laps, strict=True)
        ]
    note = "that the plan was not chosen on" if unseen else "that the plan WAS chosen on"
    sample = f"{len(picked):,} {settings.split} questions {note}, shuffled, each asked once"
    sample += backends.decoding_note(Manifest.of(bundle).decoding)
    requests = [(e.question, e.database, e.schema) for e in race.examples]
    return Benchmark(
        machine=machine(settings.device),
        sample=shapes.describe(settings.shape, len(picked)) if settings.shape else sample,
        systems=systems,
        not_run=not_run,
        profile={}
        if settings.shape
        else profile(bundle, requests, settings.threads, settings.device),
    )


def _source_of(bundle: Path) -> str:
    """The model that a bundle was made from. Only its run knows where a folder is."""
    name, run = Manifest.of(bundle).origin.model, Run(bundle.resolve().parent)
    if name:
        return DEMO_MODEL if name == DEMO_NAME else name
    if not run.analysis.exists():
        raise CompressError(f"{bundle} does not say where its model is. Name its --model.")
    return run.read_sources().model


def _peers(
    checkpoint: Checkpoint, race: BenchmarkRun, settings: Settings, folder: Path
) -> tuple[list[Backend], dict[str, str]]:
    if settings.decodings:
        return [], {}
    if not_run := backends.without_prefixes(checkpoint):
        return [], not_run
    plain = backends.transformers(checkpoint, folder, settings.device)
    found, not_run = backends.peers(plain, settings.peers, settings.device)
    if settings.device == "cuda":
        not_run |= {peer.name: why for peer in found if (why := race.obstacle(peer))}
    return [
        replace(peer, most_questions=_SLOW_QUESTIONS if "fp32" in peer.name else None)
        for peer in (*found, plain)
        if peer.name not in not_run
    ], not_run


def _export_clean(
    checkpoint: Checkpoint, like: Path, examples: Sequence[Example], folder: Path
) -> Path:
    """With the bundle's own precision, shortlist and drafts, so that only pruning differs."""
    manifest, vocabulary = Manifest.of(like), checkpoint.vocabulary
    some = [examples[index] for index in sampling.sample(examples, _RANGE_QUESTIONS)]
    answers = [target(e.query, e.schema, vocabulary).ids for e in some]
    ranges = teacher_forced_batches(
        list(zip(serialise(some, vocabulary, manifest.matching), answers, strict=True)),
        checkpoint.model.start,
    )
    draft_model = DraftModel.read(like / DRAFT_MODEL)
    if checkpoint.name in shapes.SHAPES:  # The linker reads embeddings of the model's own width.
        draft_model = draft_model.model_copy(update={"linker": {}, "choices": {}})
    plan = Plan(
        target=manifest.target, precision=manifest.precision, decoding=manifest.decoding, cuts=()
    )
    export(
        checkpoint.model,
        plan,
        manifest.origin,
        vocabulary,
        draft_model,
        ranges,
        folder,
        manifest.matching,
    )
    return folder


def _levers(bundle: Path, clean: Path) -> list[Backend]:
    return [
        backends.bundle("clean, lean graph alone", clean, shortlist=False, drafts=False),
        backends.bundle("clean, shortlist alone", clean, drafts=False),
        backends.bundle("clean, drafts alone", clean, shortlist=False),
        backends.bundle("pruning alone", bundle, shortlist=False, drafts=False),
        backends.bundle("bundle without the focus", bundle, focus=False),
        backends.bundle("bundle without the shortlist", bundle, shortlist=False),
    ]


def _decodings(bundle: Path, clean: Path) -> list[Backend]:
    every = [Decoding(beams=n, constrained=own) for n in (1, _BEAMS) for own in (False, True)]
    return [
        backends.bundle(f"{name}, {own}", folder, **dict(own))
        for name, folder, some in (("bundle", bundle, every), ("clean", clean, every[:2]))
        for own in some
        if own != Manifest.of(bundle).decoding
    ]
