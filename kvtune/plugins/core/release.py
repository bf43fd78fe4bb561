"""Checks at start-up that an engine has the private parts that a plug-in leans on."""

from collections.abc import Iterable
from typing import NamedTuple

from kvtune.errors import MissingResourceError


class KnownRelease(NamedTuple):
    """The release that a plug-in was written for. A fork may keep its number and still differ."""

    engine: str
    version: str
    remedy: str  # the sentence that ends each error

    def check_attributes(self, owner: object, names: Iterable[str]) -> None:
        if missing := [name for name in names if not hasattr(owner, name)]:
            kind = owner if isinstance(owner, type) else type(owner)
            raise self._mismatch(kind, f"has no {', '.join(missing)}")

    def check_stand_in(self, stand_in: type, original: type, unused: Iterable[str]) -> None:
        """Refuse an `original` with public names that are neither `unused` nor in `stand_in`."""
        public = {name for name in vars(original) if not name.startswith("_")}
        if unknown := sorted(public - {*vars(stand_in), *unused}):
            raise self._mismatch(original, f"has {', '.join(unknown)}")

    def _mismatch(self, kind: type, difference: str) -> MissingResourceError:
        return MissingResourceError(
            f"This {self.engine}'s {kind.__name__} {difference}, unlike {self.engine} "
            f"{self.version}'s. {self.remedy}"
        )
