"""One running request: its block table, and the forward passes that fill it."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from kvtune.gpu.decoder import Decoder
from kvtune.gpu.pages import Contents, Pages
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
    """What one layer's attention gave for the last token of a pass."""

    layer: int
    context_tokens: int
    query: Tensor
    output: Tensor


class RunningRequest:
    def __init__(self, machine: Machine, identities: Tensor, table: Tensor) -> None:
        self._machine = machine
        self._identities = identities
        self._token_ids = machine.contents.token_ids(identities)
        self._table = table
        self._block_table = table.int()[None]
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
        hidden = machine.decoder.embeddings(stop - start)
        self._probes = []

        def attend(layer: int, queries: Tensor) -> Tensor:
            pages.words[page, layer, :, offset] = new_kv[:, layer]
            common = (queries, pages.kv[:, layer, 0], pages.kv[:, layer, 1], self._block_table)
            window = shape.windows_tokens[layer]
            if is_decode:
                output: Tensor = machine.attention.paged_decode(
                    *common, context, max_context_tokens=stop, window_tokens=window
                )
            else:
                output = machine.attention.paged_prefill(
                    *common,
                    query_starts,
                    context,
                    max_query_tokens=stop - start,
                    window_tokens=window,
                )
            self._probes.append(_Probe(layer, stop, queries[-1], output[-1]))
            return output

        def run() -> None:
            machine.decoder.forward(hidden, attend)

        return run

    def attention_error(self) -> float:
        """Return the last pass's largest relative error, against dense attention on the truth."""
        errors = torch.stack([self._error_of(probe) for probe in self._probes])
        return float(errors.nan_to_num(nan=torch.inf).max())

    def _error_of(self, probe: _Probe) -> Tensor:
        shape = self._machine.shape
        window = shape.windows_tokens[probe.layer] or probe.context_tokens
        seen = self._token_ids[max(probe.context_tokens - window, 0) : probe.context_tokens]
        one_layer = slice(probe.layer, probe.layer + 1)
        keys, values = self._machine.contents.of_tokens(seen, one_layer)[:, 0].float().unbind(1)
        query = probe.query.float().unflatten(0, (shape.kv_heads, -1))
        scores = torch.einsum("hgd,thd->hgt", query, keys) * shape.head_size**-0.5
        expected = torch.einsum("hgt,thd->hgd", scores.softmax(-1), values).flatten(0, 1)
        error: Tensor = torch.dist(probe.output.float(), expected) / expected.norm()
        return error
