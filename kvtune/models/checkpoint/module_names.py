"""Matching the lists of modules in a quantization config."""

import fnmatch
import re
from collections.abc import Iterable

from kvtune.models.checkpoint.config_keys import ConfigKeys

_ROOTS = (
    "model.",
    "model.language_model.",
    "language_model.model.",
    "language_model.",
    "backbone.",
)
_ROOT = re.compile(r"^((model|language_model|backbone|transformer)\.)+|^(?=layers\.)")


class ModuleNames:
    """Names, parents' names, globs and `re:` patterns, under any root of the language model."""

    def __init__(self, patterns: Iterable[str], config: ConfigKeys) -> None:
        self._names, self._expressions = set[str](), []
        globs = []
        for pattern in patterns:
            if pattern.startswith("re:"):
                try:
                    self._expressions.append(re.compile(pattern[3:]))
                except re.error as error:
                    raise config.error(f"{pattern!r:.60} is no pattern: {error}") from None
            elif "*" in (rooted := _ROOT.sub("model.", pattern)):
                globs += [fnmatch.translate(rooted), fnmatch.translate(f"{rooted}.*")]
            else:
                self._names.add(rooted)
        self._globs = re.compile("|".join(globs) or "(?!)")

    def __contains__(self, module: str) -> bool:
        """`module` has no root, like layers.0.mlp.up_proj."""
        words = ["model", *module.split(".")]
        runs = (words[i:j] for j in range(len(words) + 1) for i in range(j))
        return (
            not self._names.isdisjoint(map(".".join, runs))
            or bool(self._globs.match(f"model.{module}"))
            or any(e.match(root + module) for e in self._expressions for root in ("", *_ROOTS))
        )
