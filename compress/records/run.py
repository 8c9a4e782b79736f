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
from compress.records.base import Document, write_atomically
from compress.records.cuts import Plan
from compress.records.export_result import ExportResult
from compress.records.manifest import BUNDLE_FILES, MANIFEST
from compress.records.prune_result import PruneResult
from compress.records.templates import format_label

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
        """The file of the `PruneResult`."""
        return self.folder / "prune.json"

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    @property
    def healed(self) -> Path:
        """The folder of distilled weights and their plans."""
        return self.folder / "healed"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def work(self) -> Path:
        """The folder that lets an interrupted command resume. It can be deleted."""
        return self.folder / ".work"

    def read_sources(self) -> Sources:
        """Where the model and the data are. Releases before 0.4 kept that in the analysis."""
        if (self.folder / _SOURCES).exists():
            return Sources.read(self.folder / _SOURCES)
        subject = self.read_analysis().subject
        return Sources(model=subject.model, data=subject.data)

    def write_sources(self, model: str, data: Path) -> None:
        Sources(model=model, data=str(data.resolve())).write(self.folder / _SOURCES)

    def check_writable(self) -> None:
        """Refuses a folder that holds files but no run, so that they are never overwritten."""
        if self.folder.is_file():
            raise CompressError(f"{self.folder} is a file. A run needs a folder.")
        visible_files = list(self.folder.glob("[!.]*"))
        if visible_files and not self.analysis.exists():
            raise CompressError(f"{self.folder} is not empty and holds no run. Name a new folder.")

    def read_analysis(self) -> Analysis:
        if not self.analysis.exists():
            raise CompressError(f"{self.folder} holds no analysis. Run `compress analyze` first.")
        return Analysis.read(self.analysis)

    def check_subject(self, subject: Subject, former_fingerprint: Callable[[], str]) -> None:
        """Refuses a model, data or settings other than those that the run was analyzed with.

        `former_fingerprint` gives the data's fingerprint as releases before 0.4 worked it out.
        """
        stored = self.read_analysis().subject
        same_data = (
            stored.data_fingerprint == subject.data_fingerprint
            or stored.data_fingerprint == former_fingerprint()
        )
        same_format = stored.input_format == subject.input_format
        for kind, same, stored_name in (
            ("model", stored.model_fingerprint == subject.model_fingerprint, stored.model),
            ("input format", same_format, format_label(stored.input_format)),
            ("matching of values", stored.matching == subject.matching, stored.matching),
            ("data", same_data, stored.data),
        ):
            if not same:
                raise CompressError(
                    f"The {kind} differs from what {self.folder} was analyzed with "
                    f"({stored_name}, as it was then). Analyze into a new folder."
                )

    def install(self, bundle: Path, plan: Plan, proof: PruneResult) -> None:
        """Puts a bundle, its plan and its result in their places in the run.

        A different earlier result, an edited plan included, moves to `earlier/NUMBER`. Files that a
        user has put in the bundle's folder stay there.
        """
        staged = self.work / "staged"
        shutil.rmtree(staged, ignore_errors=True)
        shutil.copytree(bundle, staged / self.bundle.name)
        plan.save(staged / self.plan.name)
        proof.write(staged / self.proof.name)
        unchanged = all(
            path.is_file()
            and filecmp.cmp(path, staged / path.relative_to(self.folder), shallow=False)
            for path in (self.plan, self.bundle / MANIFEST)
        )
        if unchanged:  # The installed files may still be damaged, so they are replaced.
            for file in (staged / self.bundle.name).iterdir():
                file.replace(self.bundle / file.name)
            (staged / self.proof.name).replace(self.proof)
        else:
            self._replace_with(staged)
        shutil.rmtree(staged)

    def install_export(self, files: Path, plan: Plan, result: ExportResult, card: str) -> Path:
        """Moves a checked folder for another library to its place in the run, which it returns.

        Whatever was there moves whole to `earlier/NUMBER`.
        """
        plan.save(files / self.plan.name)
        result.write(files / "export.json")
        write_atomically(files / "README.md", card.encode())
        place = self.folder / result.format
        if place.exists():
            archive = self._new_archive()
            archive.mkdir(parents=True)
            place.rename(archive / place.name)
        return files.rename(place)

    def _new_archive(self) -> Path:
        numbered = (self.folder / "earlier" / str(number) for number in count(1))
        return next(path for path in numbered if not path.exists())

    def _replace_with(self, staged: Path) -> None:
        """Archives the installed result, and moves the staged one into its place."""
        archive = self._new_archive()
        for path in (self.bundle, self.plan, self.proof):
            if path.exists():
                archive.mkdir(parents=True, exist_ok=True)
                path.rename(archive / path.name)
            (staged / path.name).rename(path)
        for file in (archive / self.bundle.name).glob("*"):
            if file.name not in BUNDLE_FILES:
                file.rename(self.bundle / file.name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the run's lock, or fails at once if another command does."""
        self.work.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.work / "lock", blocking=False):
                yield
        except Timeout as error:
            raise CompressError(f"Another command is at work in {self.folder}.") from error
