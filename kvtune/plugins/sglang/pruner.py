"""Turns the evictor's choice of pages into cuts at the leaves of SGLang's tree."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from operator import attrgetter
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary, WeakValueDictionary

from kvtune.plugins.core.evictor import Evictor, KvGroup, Layout

Node: TypeAlias = Any  # SGLang's UnifiedTreeNode
Request: TypeAlias = Any  # SGLang's Req
# It evicts the last so many pages of a leaf, and returns the node that then ends the branch.
Cut: TypeAlias = Callable[[Node, int], Node]

_ROOT = b""
_HASH_BYTES = 16


@dataclass
class _Arrival:
    number: int
    hashes: list[bytes]  # of its prompt's pages


class Pruner:
    """It only ever cuts a leaf that SGLang lists as evictable, so a mistake costs hits alone.

    It doesn't follow SGLang's locks. A page that turns out to be in use is passed over, and comes
    back with the release of the request that uses it.
    """

    def __init__(self, capacity_pages: int, page_tokens: int, doubling_tokens: float) -> None:
        self._page_tokens = page_tokens
        layout = Layout(page_tokens, (KvGroup(b"", page_tokens, is_sparse=False),))
        # A page's slot is the hash of the page before it.
        self._evictor: Evictor[bytes] = Evictor(
            capacity_pages, layout, doubling_tokens, is_cached=lambda _: False
        )
        # A split leaves a node its end, so these stay right without hearing of it.
        self._node_ending_in: dict[bytes, Node] = {}
        self._arrivals: WeakKeyDictionary[Request, _Arrival] = WeakKeyDictionary()
        self._arrivals_by_id: WeakValueDictionary[str, _Arrival] = WeakValueDictionary()

    def note_arrival(self, request: Request, now_s: float) -> None:
        """A retracted request is queued again, and counts once."""
        if request not in self._arrivals:
            prompt = request.origin_input_ids
            hashes = self._hashes(request, [], prompt, len(prompt))
            arrival = _Arrival(self._evictor.observe(hashes, len(prompt), now_s), hashes)
            self._arrivals[request] = self._arrivals_by_id[request.rid] = arrival

    def note_abort(self, request_id: str) -> None:
        if arrival := self._arrivals_by_id.get(request_id):
            self._evictor.note_start(arrival.number)

    def note_release(self, request: Request, last_node: Node) -> None:
        arrival = self._arrivals.get(request) or _Arrival(0, [])
        tokens = sum(len(node.key) for node in branch_of(last_node))
        hashes = self._hashes(request, arrival.hashes, request.full_untruncated_fill_ids, tokens)
        self._evictor.hold(hashes, arrival.number)
        if request.finished() and request in self._arrivals:
            self._evictor.note_finish(arrival.number, len(request.output_ids))
        if hashes:
            self._evictor.idle.update(zip(hashes, [_ROOT, *hashes], strict=False))
            self._node_ending_in[hashes[-1]] = last_node

    def clear(self) -> None:
        self._evictor.clear()
        self._node_ending_in.clear()

    def prune(self, pages: int, leaves: set[Node], cut: Cut) -> None:
        """Try to free `pages`. `leaves` are those that may go, and `cut` keeps them up to date."""
        if not self._evictor.idle:
            self._node_ending_in.clear()
        # No request released these, so the evictor would never choose them.
        if strays := leaves.difference(self._node_ending_in.values()):
            oldest = min(strays, key=attrgetter("last_access_time"))
            cut(oldest, min(pages, self._pages_of(oldest)))
            return
        node, due_pages, end = None, 0, _ROOT
        for page, previous in self._evictor.take(pages):
            if page == end:
                self._node_ending_in.pop(page, None)
            else:
                self._cut_branch(node, due_pages, end, leaves, cut)
                node, due_pages = self._node_ending_in.pop(page, None), 0
            due_pages, end = due_pages + 1, previous
        self._cut_branch(node, due_pages, end, leaves, cut)

    def _cut_branch(self, node: Node, pages: int, end: bytes, leaves: set[Node], cut: Cut) -> None:
        """Cut `pages` from `node` upwards, back to the page `end`."""
        while pages and node in leaves:
            own_pages = min(pages, self._pages_of(node))
            node, pages = cut(node, own_pages), pages - own_pages
        if not pages and end != _ROOT:
            self._node_ending_in[end] = node

    def _pages_of(self, node: Node) -> int:
        return len(node.key) // self._page_tokens

    def _hashes(
        self, request: Request, known: list[bytes], token_ids: Sequence[int], tokens: int
    ) -> list[bytes]:
        """The chained hashes of the whole pages in the first `tokens`, going on from `known`."""
        pages = tokens // self._page_tokens
        hashes = known[:pages]
        rest = array("q", token_ids[len(hashes) * self._page_tokens : pages * self._page_tokens])
        data, step = rest.tobytes(), self._page_tokens * rest.itemsize
        last = hashes[-1] if hashes else repr((request.extra_key, request.cache_salt)).encode()
        for start in range(0, len(data), step):
            last = sha256(last + data[start : start + step]).digest()[:_HASH_BYTES]
            hashes.append(last)
        return hashes


def branch_of(node: Node) -> Iterator[Node]:
    """From `node` up, without the root."""
    while node.parent is not None:
        yield node
        node = node.parent
