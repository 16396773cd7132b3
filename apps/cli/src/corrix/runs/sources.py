"""A problem file together with the files that it names."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tomli_w

from corrix.bundled import examples
from corrix.runs.csv_files import read_columns
from io_archive import FormatError, csv_header, csv_rows, read_stl, stl_text
from pde_core import Problem, read_problem
from pde_core.analysis.flaws import refuse_flaws
from pde_core.errors import ProblemError, located, suggestion
from pde_core.language.arrays import without_arrays
from pde_core.language.document import MAX_CHARACTERS, laid_over, parse_document, read_document

MAX_FILE_BYTES = 256 * 2**20
INPUTS = "inputs"


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Whatever is wrong with the file `name` becomes a `ProblemError` that names it."""
    with located(str(name)):
        try:
            yield
        except FormatError as error:
            raise ProblemError(str(error)) from None
        except OSError as error:
            raise ProblemError(f"cannot read the file: {error.strerror}") from None


def contents(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ProblemError(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MB")
    return data


@attrs.frozen
class Source:
    """The text of a problem, and the contents of its files by the names that it gives them."""

    text: str
    files: dict[str, bytes] = attrs.field(factory=dict)
    directory: Path | None = None
    """Where files are fetched from when a problem first names them."""

    @classmethod
    def of(
        cls, values: Mapping[str, Any], keys: Mapping[str, Any], directory: Path | None = None
    ) -> "Source":
        """From Python values with `keys` laid over them. Their arrays become files."""
        document, arrays = without_arrays(laid_over(values, keys))
        files = {name: stl_text(triangles) for name, triangles in arrays.solids.items()}
        for name, columns in arrays.tables.items():
            rows = csv_rows(np.column_stack([*columns.values()])).replace(b"nan", b"")
            files[name] = csv_header([*columns]) + rows
        return cls(tomli_w.dumps(document), files, directory or Path())

    def changed(self, keys: Mapping[str, Any]) -> "Source":
        return Source.of(parse_document(self.text), keys, self.directory)

    def read(self, overrides: Mapping[str, str]) -> Problem:
        document = read_document(self.text, overrides)
        return read_problem(self.text, overrides, _Loader(self, document))

    def read_anew(self, overrides: Mapping[str, str]) -> Problem:
        """For a new run. A stored one may have flaws, and must still open."""
        problem = self.read(overrides)
        refuse_flaws(problem)
        return problem

    def fetch(self, name: str) -> bytes:
        if name not in self.files:
            if self.directory is None or "\0" in name:
                raise ProblemError("there is no such file")
            self.files[name] = contents(self.directory / name.replace("\\", "/"))
        return self.files[name]

    def self_contained(self, document: Mapping[str, Any], taken: Collection[str] = ()) -> "Source":
        """`document` with its files moved to `inputs/`, under names that are not `taken`."""
        places: dict[str, str] = {}
        for name in self.files:
            base = Path(name.replace("\\", "/")).name
            while f"{INPUTS}/{base}".casefold() in map(str.casefold, [*taken, *places.values()]):
                base = f"_{base}"
            places[name] = f"{INPUTS}/{base}"
        moved = {
            key: _renamed(value, places) if isinstance(value, dict) else value
            for key, value in document.items()
        }
        return Source(tomli_w.dumps(moved), {places[name]: self.files[name] for name in places})


def expanded(problem: Problem, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The document with `settings` filled in. A recipe could no longer change any of them."""
    document = {key: value for key, value in problem.document.items() if key != "recipes"}
    return document | dict(settings)


def find_source(name: str) -> Source:
    """The file `name`, or else the bundled example of that name."""
    path = Path(name)
    if not path.is_file() and name in examples():
        path = examples()[name]
    with reading(name):
        if not path.exists():
            raise ProblemError(f"there is no such file or example. {suggestion(name, examples())}")
        try:
            with path.open(encoding="utf-8-sig") as file:
                # One character over the limit is enough for the refusal.
                return Source(file.read(MAX_CHARACTERS + 1), directory=path.parent)
        except UnicodeDecodeError:
            raise ProblemError(
                "this is not UTF-8 text. Save the file as UTF-8. PowerShell's `>` writes UTF-16,"
                " so copy an example with `corrix examples NAME --out FILE`."
            ) from None


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value


@attrs.frozen
class _Loader:
    source: Source
    document: Mapping[str, Any]

    def table(self, name: str) -> dict[str, np.ndarray]:
        with reading(name):
            return read_columns(self.source.fetch(name), self.document, name)

    def triangles(self, name: str) -> np.ndarray:
        with reading(name):
            return read_stl(self.source.fetch(name))
