"""`compress bench`: a bundle beside the unpruned model and every peer that is installed."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
from compress.records.cuts import GREEDY, Decoding, Device, Plan
from compress.records.manifest import DEMO_NAME, Manifest
from compress.records.run import Run
from compress.records.timing import Benchmark, System
from compress.runtime.bundle_files import BundleFiles
from compress.runtime.engine import load_backend
from compress.scoring.scorer import Scorer

_CALIBRATION_QUESTIONS = 32
"""For the activation ranges of the unpruned model's export."""
_BEAMS = 4
_SLOW_QUESTIONS = 40
"""For the systems that are several times slower than the best peer."""


@dataclass(frozen=True)
class BenchmarkConfig:
    data: Path
    split: str
    limit: int
    peer_pythons: Sequence[Path]
    """The peers clash with compress and with one another, so they have environments apart."""
    ablations: bool
    """Also time the bundle and the unpruned model with parts of the runtime turned off."""
    decodings: bool
    """Time the other decodings in place of the peers."""
    threads: int
    device: Device
    shape: str | None
    """Time random weights of this shape in place of the bundle."""


@dataclass(frozen=True)
class _Lineup:
    """The backends to time, grouped by how they are measured."""

    bundles: list[Backend]
    """All are compared with the first."""
    variants: list[Backend]
    """Bundles with other engine options. Their throughput is not measured."""
    peers: list[Backend]
    """Each runs on the number of threads that suits it."""


def benchmark(
    bundle: Path, also: Sequence[Path], model: str | None, config: BenchmarkConfig
) -> Benchmark:
    """Times `bundle` beside the unpruned model, the peers and the bundles in `also`.

    `model` names the checkpoint that it was made from, if the bundle and its run cannot.
    """
    manifest = Manifest.of(bundle)
    examples = load_split(config.data, config.split)
    unseen = _not_chosen_on(examples, [bundle, *also])
    for python in config.peer_pythons:
        if not python.is_file():
            raise CompressError(f"There is no Python at {python}.")
    # A bundle that cannot run on this device is refused here, before minutes of conversion.
    load_backend(BundleFiles(bundle), 1, config.device)
    checkpoint = load(model or _source_of(bundle), manifest.input_format)
    if checkpoint.fingerprint != manifest.origin.fingerprint:
        raise CompressError(f"The bundle was not made from {checkpoint.name}. Name its --model.")

    timed = _sample(unseen or examples, config.limit)
    prompts = serialise(timed, checkpoint.vocabulary, manifest.matching)
    run = BenchmarkRun(timed, prompts, checkpoint.vocabulary, config.device)
    untimed = [example for example in examples if example not in run.examples]
    if config.shape:
        checkpoint = shapes.random_checkpoint(checkpoint, config.shape)
    with tempfile.TemporaryDirectory() as scratch:
        unpruned = Path(scratch) / "unpruned"
        _export_unpruned(checkpoint, bundle, untimed or examples, unpruned)
        peers, not_run = _peers(checkpoint, run, config, Path(scratch) / "model")
        systems = _measure(run, _lineup(bundle, also, unpruned, peers, config), config.threads)

    if config.shape:
        description = shapes.describe(config.shape, len(timed))
        breakdown = {}
    else:
        note = "that the plan was not chosen on" if unseen else "that the plan WAS chosen on"
        description = f"{len(timed):,} {config.split} questions {note}, shuffled, each asked once"
        description += backends.decoding_note(manifest.decoding)
        requests = [(e.question, e.database, e.schema) for e in run.examples]
        breakdown = profile(bundle, requests, config.threads, config.device)
    return Benchmark(
        machine=machine(config.device),
        sample=description,
        systems=systems,
        not_run=not_run,
        profile=breakdown,
    )


def _not_chosen_on(examples: Sequence[Example], bundles: Sequence[Path]) -> list[Example]:
    """The examples that played no part in the choice of any of the bundles' plans."""
    chosen_on: set[str] = set()
    for bundle in bundles:
        chosen_on.update(Manifest.of(bundle).origin.chosen_on)
    return [example for example in examples if sampling.group_digest(example) not in chosen_on]


def _sample(examples: Sequence[Example], count: int) -> list[Example]:
    return [examples[index] for index in sampling.sample(examples, count)]


def _source_of(bundle: Path) -> str:
    """The model that a bundle was made from. Only its run knows the path of a local one."""
    name = Manifest.of(bundle).origin.model
    if name:
        return DEMO_MODEL if name == DEMO_NAME else name
    run = Run(bundle.resolve().parent)
    if not run.analysis.exists():
        raise CompressError(f"{bundle} does not say where its model is. Name its --model.")
    return run.read_sources().model


def _export_unpruned(
    checkpoint: Checkpoint, like: Path, examples: Sequence[Example], folder: Path
) -> None:
    """Exports the whole model to `folder`, calibrated on some of `examples`.

    It gets the precision, shortlist and drafts of the bundle `like`, so that only pruning differs.
    """
    manifest, vocabulary = Manifest.of(like), checkpoint.vocabulary
    calibration = _sample(examples, _CALIBRATION_QUESTIONS)
    answers = [target(example.query, example.schema, vocabulary).ids for example in calibration]
    prompts = serialise(calibration, vocabulary, manifest.matching)
    calibration_batches = teacher_forced_batches(
        list(zip(prompts, answers, strict=True)), checkpoint.model.start
    )
    contents = BundleFiles(like)
    draft_model, draft_head = contents.draft_model, contents.draft_head
    if checkpoint.name in shapes.SHAPES:  # The linker reads embeddings of the model's own width.
        draft_model = draft_model.model_copy(update={"linker": {}, "choices": {}})
        draft_head = None
    plan = Plan(
        target=manifest.target, precision=manifest.precision, decoding=manifest.decoding, cuts=()
    )
    export(
        checkpoint.model,
        plan,
        manifest.origin,
        vocabulary,
        draft_model,
        calibration_batches,
        folder,
        manifest.matching,
        draft_head,
    )


def _peers(
    checkpoint: Checkpoint, run: BenchmarkRun, config: BenchmarkConfig, folder: Path
) -> tuple[list[Backend], dict[str, str]]:
    """The peers that can run here, with transformers last, and why each of the others cannot."""
    if config.decodings:
        return [], {}
    if not_run := backends.blocked_by_prefix(checkpoint):
        return [], not_run
    transformers = backends.transformers(checkpoint, folder, config.device)
    converted, not_run = backends.peers(transformers, config.peer_pythons, config.device)
    if config.device == "cuda":  # Conversion does not show that a peer can use this GPU.
        with ThreadPoolExecutor() as pool:
            failures = zip(converted, pool.map(run.failure, converted), strict=True)
        not_run |= {peer.name: failure for peer, failure in failures if failure}
    runnable = [
        replace(peer, max_questions=_SLOW_QUESTIONS) if _is_slow(peer, config.device) else peer
        for peer in (*converted, transformers)
        if peer.name not in not_run
    ]
    return runnable, not_run


def _is_slow(peer: Backend, device: Device) -> bool:
    return device == "cpu" and "fp32" in peer.name


def _lineup(
    bundle: Path,
    also: Sequence[Path],
    unpruned: Path,
    peers: list[Backend],
    config: BenchmarkConfig,
) -> _Lineup:
    if config.shape:  # No draft would match a random model's tokens.
        undrafted = backends.bundle(backends.UNPRUNED_BUNDLE, unpruned, drafts=False)
        return _Lineup(
            bundles=[shapes.with_typical_length(undrafted)],
            variants=[],
            peers=[shapes.with_typical_length(peer) for peer in peers],
        )
    bundles = [
        backends.bundle(backends.BUNDLE, bundle),
        backends.bundle(backends.UNPRUNED_BUNDLE, unpruned),
        *(backends.bundle(f"{path.resolve().parent.name}/{path.name}", path) for path in also),
    ]
    variants = []
    if Manifest.of(bundle).decoding != GREEDY and not config.decodings:
        # The peers decode greedily, so this is the like of them.
        bundles += [
            backends.bundle(f"{name}, {GREEDY}", folder, **dict(GREEDY))
            for name, folder in ((backends.BUNDLE, bundle), ("clean", unpruned))
        ]
    if config.ablations:
        variants += _ablations(bundle, unpruned)
    if config.decodings:
        variants += _other_decodings(bundle, unpruned)
    return _Lineup(bundles, variants, peers)


def _ablations(bundle: Path, unpruned: Path) -> list[Backend]:
    return [
        backends.bundle("clean, lean graph alone", unpruned, shortlist=False, drafts=False),
        backends.bundle("clean, shortlist alone", unpruned, drafts=False),
        backends.bundle("clean, drafts alone", unpruned, shortlist=False),
        backends.bundle("pruning alone", bundle, shortlist=False, drafts=False),
        backends.bundle("bundle without the focus", bundle, focus=False),
        backends.bundle("bundle without the draft head", bundle, draft_head=False),
        backends.bundle("bundle without the shortlist", bundle, shortlist=False),
    ]


def _other_decodings(bundle: Path, unpruned: Path) -> list[Backend]:
    """The bundle with each decoding but its own, and the unpruned model with the greedy ones."""
    greedy = [Decoding(), Decoding(constrained=True)]
    beam_search = [Decoding(beams=_BEAMS), Decoding(beams=_BEAMS, constrained=True)]
    stored = Manifest.of(bundle).decoding

    def variants(name: str, folder: Path, decodings: list[Decoding]) -> list[Backend]:
        return [
            backends.bundle(f"{name}, {decoding}", folder, **dict(decoding))
            for decoding in decodings
            if decoding != stored
        ]

    return variants("bundle", bundle, greedy + beam_search) + variants("clean", unpruned, greedy)


def _measure(run: BenchmarkRun, lineup: _Lineup, threads: int) -> list[System]:
    """Takes each backend's latency, throughput and accuracy."""
    in_our_runtime = lineup.bundles + lineup.variants
    all_backends = in_our_runtime + lineup.peers
    thread_counts = [threads] * len(in_our_runtime)
    for peer in track(lineup.peers, "Peers' threads"):
        thread_counts.append(run.best_threads(peer, threads))
    results = run.run(all_backends, thread_counts)
    batching = lineup.bundles + lineup.peers
    rates = track(run.throughputs(batching, threads), "Many questions at once", len(batching))
    throughputs = {backend.name: rate for backend, rate in zip(batching, rates, strict=True)}
    scorer = Scorer()
    systems = []
    for backend, timings in zip(all_backends, results, strict=True):
        system = run.summarise(backend, timings, results[0], scorer)
        systems.append(system.model_copy(update={"throughput": throughputs.get(backend.name)}))
    return systems
