"""Gives `save` to a result that can state itself as plain data."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from mixsift.data.atomic import FilePath
from mixsift.data.provenance import Provenance


class Saveable(Provenance):
    """`mixsift.results` lists each `saved_kind` with the class that restores it."""

    saved_kind: ClassVar[str]

    def to_state(self) -> dict[str, Any]:
        """The result as dicts, lists, numbers, text, numeric arrays, Series and frames."""
        raise NotImplementedError

    @classmethod
    def from_state(cls, state: dict[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Any:
        """The result that gave `state`. `functions` are those that the user handed to `load`."""
        raise NotImplementedError

    def _supply(self, backend: Any) -> None:
        """Give a loaded result the user's own backend, if it was fitted by one."""

    def save(self, path: FilePath) -> None:
        """Write the result, with the rows that it was fitted to, to a file that `mixsift.load` reads."""
        from mixsift.storage import archive

        archive.write(path, self.saved_kind, self.to_state(), self.versions())
