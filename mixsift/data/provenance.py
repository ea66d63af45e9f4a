"""Which software computed a result."""

import platform
from importlib import import_module, metadata


class Provenance:
    """A result that remembers, through saving and loading, the versions that computed it."""

    computed_with: dict[str, str] | None = None
    """The versions in the file that this result was loaded from."""

    def _packages(self) -> list[str]:
        """The packages whose versions can change the numbers."""
        return ["numpy", "scipy", "pandas", "numba", "formulaic"]

    def versions(self) -> dict[str, str]:
        """The versions of mixsift, Python and the libraries that computed this result."""
        own = {"mixsift": import_module("mixsift").__version__, "Python": platform.python_version()}
        return self.computed_with or own | {name: metadata.version(name) for name in self._packages()}
