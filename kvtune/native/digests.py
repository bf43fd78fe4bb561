"""Names that change with the source, since numba notices edits to a kernel's own file only."""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

_PACKAGE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (kvtune[\w.]*) import", re.MULTILINE)


@cache
def source_digest(module: str) -> str:
    """Hash `module` and all that it reaches through `from kvtune.some.module import name`."""
    own_file = getattr(sys.modules.get(module), "__file__", None)
    pending, digests = [Path(own_file)] if own_file else [], {}
    while pending:
        path = pending.pop()
        if path not in digests:
            digests[path], imported = _read(path)
            pending += imported
    return hashlib.sha256(b"".join(digests.values())).hexdigest()[:12]


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A file's own digest, and the files that it imports."""
    source = path.read_text(encoding="utf-8")
    imported = [_source_file(module) for module in _IMPORT.findall(source)]
    return hashlib.sha256(source.encode()).digest(), imported


@cache
def _source_file(module: str) -> Path:
    path = _PACKAGE_ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
