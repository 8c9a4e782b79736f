"""A run's folder: where each result lies, and who may write there."""

import filecmp
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from compress.errors import CompressError
from compress.records.analysis import Analysis, Subject
from compress.records.base import Document
from compress.records.cuts import Plan
from compress.records.manifest import BUNDLE_FILES, MANIFEST
from compress.records.prune_result import PruneResult

_SOURCES = ".sources"


class Sources(Document):
    """Where a run's model and data are. No other record holds a path, so those can be shared."""

    model: str
    data: str


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def analysis(self) -> Path:
        return self.folder / "analysis.json"

    @property
    def plan(self) -> Path:
        return self.folder / "plan.json"

    @property
    def other_plans(self) -> Path:
        return self.folder / "plans"

    @property
    def proof(self) -> Path:
        return self.folder / "prune.json"

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def healed(self) -> Path:
        return self.folder / "healed"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def work(self) -> Path:
        """What lets an interrupted command resume. It can be deleted."""
        return self.folder / ".work"

    def read_sources(self) -> Sources:
        """Releases before 0.4 kept them in the analysis."""
        if (self.folder / _SOURCES).exists():
            return Sources.read(self.folder / _SOURCES)
        subject = self.read_analysis().subject
        return Sources(model=subject.model, data=subject.data)

    def write_sources(self, model: str, data: Path) -> None:
        Sources(model=model, data=str(data.resolve())).write(self.folder / _SOURCES)

    def check_ours(self) -> None:
        """A folder with someone else's files is never written to."""
        if self.folder.is_file():
            raise CompressError(f"{self.folder} is a file. A run needs a folder.")
        strangers = list(self.folder.glob("[!.]*"))
        if strangers and not self.analysis.exists():
            raise CompressError(f"{self.folder} is not empty and holds no run. Name a new folder.")

    def read_analysis(self) -> Analysis:
        if not self.analysis.exists():
            raise CompressError(f"{self.folder} holds no analysis. Run `compress analyze` first.")
        return Analysis.read(self.analysis)

    def check_subject(self, subject: Subject, former_fingerprint: Callable[[], str]) -> None:
        """`former_fingerprint` gives the data's as releases before 0.4 worked it out."""
        own = self.read_analysis().subject
        same_data = own.data_fingerprint == subject.data_fingerprint
        for kind, same, stored in (
            ("model", own.model_fingerprint == subject.model_fingerprint, own.model),
            ("input format", own.input_format == subject.input_format, own.input_format),
            ("matching of values", own.matching == subject.matching, own.matching),
            ("data", same_data or own.data_fingerprint == former_fingerprint(), own.data),
        ):
            if not same:
                raise CompressError(
                    f"The {kind} differs from what {self.folder} was analyzed with ({stored}, as "
                    "it was then). Analyze into a new folder."
                )

    def install(self, bundle: Path, plan: Plan, proof: PruneResult) -> None:
        """A different earlier result, an edited plan included, moves to `earlier/NUMBER`. Files
        that a user has put in the bundle's folder stay there."""
        staged = self.work / "staged"
        shutil.rmtree(staged, ignore_errors=True)
        shutil.copytree(bundle, staged / self.bundle.name)
        plan.save(staged / self.plan.name)
        proof.write(staged / self.proof.name)
        same = all(
            path.is_file() and filecmp.cmp(path, staged / path.relative_to(self.folder), False)
            for path in (self.plan, self.bundle / MANIFEST)
        )
        if same:  # Its files may still be damaged.
            for file in (staged / self.bundle.name).iterdir():
                file.replace(self.bundle / file.name)
            (staged / self.proof.name).replace(self.proof)
        else:
            self._replace_with(staged)
        shutil.rmtree(staged)

    def _replace_with(self, staged: Path) -> None:
        numbered = (self.folder / "earlier" / str(number) for number in count(1))
        aside = next(path for path in numbered if not path.exists())
        for path in (self.bundle, self.plan, self.proof):
            if path.exists():
                aside.mkdir(parents=True, exist_ok=True)
                path.rename(aside / path.name)
            (staged / path.name).rename(path)
        for file in (aside / self.bundle.name).glob("*"):
            if file.name not in BUNDLE_FILES:
                file.rename(self.bundle / file.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.work / "lock", blocking=False):
                yield
        except Timeout as error:
            raise CompressError(f"Another command is at work in {self.folder}.") from error
