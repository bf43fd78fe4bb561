"""One running request: its block table, and the forward passes that fill it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from kvtune.gpu.decoder import Decoder
from kvtune.gpu.pages import Contents, Pages, keys_and_values
from kvtune.gpu.shape import Shape


@dataclass(frozen=True)
class Machine:
    """`attention` is the Triton or the plain back end."""

    shape: Shape
    pages: Pages
    contents: Contents
    decoder: Decoder
    attention: ModuleType


@dataclass(frozen=True)
class _Probe:
    """What one layer's attention gave for one token."""

    layer: int
    context_tokens: int
    query: Tensor
    output: Tensor


class RunningRequest:
    """Windowed layers read through `window_table`, which lacks the pages that they have dropped."""

    def __init__(
        self,
        machine: Machine,
        identities: Tensor,
        table: Tensor,
        window_table: Tensor,
        is_checked: bool,
    ) -> None:
        self._machine = machine
        self._identities = identities
        self._token_ids = machine.contents.token_ids(identities)
        self._table = table
        self._block_table, self._window_table = table.int()[None], window_table.int()[None]
        self._is_checked = is_checked
        self._probes: list[_Probe] = []

    def stale_pages(self) -> int:
        return int((self._machine.pages.tags[self._table] != self._identities).sum())

    def prepare_pass(self, start: int, stop: int, is_decode: bool) -> Callable[[], None]:
        """Return the forward pass of the tokens [start, stop), with nothing left to set up."""
        machine, device = self._machine, self._table.device
        shape, pages = machine.shape, machine.pages
        positions = torch.arange(start, stop, device=device)
        page, offset = self._table[positions // shape.page_tokens], positions % shape.page_tokens
        new_kv = machine.contents.of_tokens(self._token_ids[start:stop]).view(torch.int64)
        query_starts = torch.tensor([0, stop - start], dtype=torch.int32, device=device)
        context = torch.tensor([stop], dtype=torch.int32, device=device)
        activations = machine.decoder.activations(stop - start)
        heads = shape.query_heads if is_decode else shape.prefill_heads

        def attend(layer: int, all_queries: Tensor) -> None:
            pages.words[page, layer, :, offset] = new_kv[:, layer]
            if not heads:
                return
            mask, queries = shape.masks[layer], all_queries[:, :heads]
            table = self._window_table if mask.kind == "windowed" else self._block_table
            common = (queries, *keys_and_values(shape, pages.kv[:, layer]), table)
            seen = {"window_tokens": mask.tokens, "is_chunked": mask.kind == "chunked"}
            if is_decode:
                output = machine.attention.paged_decode(
                    *common, context, max_context_tokens=stop, **seen
                )
            else:
                output = machine.attention.paged_prefill(
                    *common, query_starts, context, max_query_tokens=stop - start, **seen
                )
            # A window reaches furthest back from the first token.
            for row in {0, stop - start - 1} if self._is_checked else ():
                probe = _Probe(layer, start + row + 1, queries[row].clone(), output[row].clone())
                self._probes.append(probe)

        def run() -> None:
            machine.decoder.forward(activations, attend)

        return run

    def attention_error(self) -> float:
        """Return the largest relative error so far, against dense attention on the truth."""
        errors = torch.stack([self._error_of(probe) for probe in self._probes])
        return float(errors.nan_to_num(nan=torch.inf).max())

    def _error_of(self, probe: _Probe) -> Tensor:
        shape, context = self._machine.shape, probe.context_tokens
        seen = self._token_ids[context - shape.masks[probe.layer].visible_tokens(context) : context]
        kv = self._machine.contents.of_tokens(seen, slice(probe.layer, probe.layer + 1))[:, 0]
        keys, values = keys_and_values(shape, kv.float())
        query = probe.query.float().unflatten(0, (shape.kv_heads, -1))
        scores = torch.einsum("hgd,thd->hgt", query, keys) * shape.head_size**-0.5
        expected = torch.einsum("hgt,thd->hgd", scores.softmax(-1), values).flatten(0, 1)
        error: Tensor = torch.dist(probe.output.float(), expected) / expected.norm()
        return error
