"""`compress bench`"""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from compress import DEMO_DATA
from compress.cli.options import Data, Device, Json, Split, Threads


def bench(
    bundle: Annotated[Path, Argument(help="A bundle that `prune` wrote.")],
    data: Data = DEMO_DATA,
    split: Split = "dev",
    model: Annotated[
        str | None, Option(help="The clean model.", show_default="the one it was made from")
    ] = None,
    peers: Annotated[
        list[Path] | None,
        Option(
            help="A Python with optimum-onnx, ctranslate2 or optimum-intel. It may be repeated.",
            show_default="this one",
        ),
    ] = None,
    also: Annotated[list[Path] | None, Option(help="Another bundle, to time beside it.")] = None,
    limit: Annotated[int, Option(min=1, help="A seeded sample of this many questions.")] = 100,
    levers: Annotated[
        bool, Option("--levers", help="Also time the shortlist and the drafts, off and on.")
    ] = False,
    decodings: Annotated[
        bool, Option("--decodings", help="Time the other decodings, in place of the peers.")
    ] = False,
    shape: Annotated[
        Literal["t5-small", "t5-base", "t5-large"] | None,
        Option(help="Time random weights of this shape, in place of the bundle's."),
    ] = None,
    threads: Threads = None,
    out: Annotated[Path | None, Option(help="Also save the results in this JSON file.")] = None,
    as_json: Json = False,
    device: Device = "cpu",
) -> None:
    """Time a bundle beside the clean model and the peers."""
    from compress.bench.suite import BenchmarkConfig, benchmark
    from compress.model.device import use
    from compress.report import terminal
    from compress.runtime.cores import default_threads

    use(device)
    config = BenchmarkConfig(
        data=data,
        split=split,
        limit=limit,
        peer_pythons=peers or [Path(sys.executable)],
        ablations=levers,
        decodings=decodings,
        threads=threads or default_threads(),
        device=device,
        shape=shape,
    )
    result = benchmark(bundle, also or [], model, config)
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        terminal.show_benchmark(result)
    if out:
        result.write(out)
