"""SGLang's radix cache as it really is laid out: one tree, whose nodes lie on GPU, host or both."""

from dataclasses import dataclass, field, replace
from itertools import count, takewhile


@dataclass(eq=False)
class Node:
    ids: list
    start: int
    parent: "Node | None"
    children: dict = field(default_factory=dict)
    tiers: set = field(default_factory=set)
    hits: int = 0
    reach: int = 0
    used: int = 0

    def below(self):
        for child in self.children.values():
            yield child
            yield from child.below()


class HiCache:
    """Prompts fit the GPU and end in a partial page. `class_of` ranks a node before recency."""

    def __init__(self, class_of, gpu_blocks, host_blocks, write):
        self.class_of, self.write = class_of, write
        self.capacity = {"gpu": gpu_blocks, "host": host_blocks}
        self.root, self.clock = Node([], 0, None), count(1)

    def serve(self, prompt):
        """Return the blocks that the GPU and the host serve."""
        self.path = self.match(prompt)
        matched = sum(len(node.ids) for node in self.path)
        on_gpu = sum(len(node.ids) for node in self.path if "gpu" in node.tiers)
        if self.write == "back":
            for node in self.path:
                node.tiers = {"gpu"} if "gpu" in node.tiers else set()
        victims = self.evict("gpu", len(prompt) - on_gpu + 1)
        if self.write == "back":
            self.evict("host", sum(len(node.ids) for node in victims))
            for node in victims:
                node.tiers.add("host")
        if prompt[matched:]:
            parent = self.path[-1] if self.path else self.root
            self.path.append(Node(prompt[matched:], matched, parent))
            parent.children[prompt[matched]] = self.path[-1]
        now = next(self.clock)
        for node in self.path:
            node.tiers.add("gpu")
            node.hits += self.write != "back"
            node.used, node.reach = now, max(node.reach, len(prompt))
        if self.write != "back":
            self.copy_to_host(2 if self.write == "selective" else 1)
        for node in list(self.root.below()):
            if not node.tiers:
                del node.parent.children[node.ids[0]]
        return on_gpu, matched - on_gpu

    def match(self, prompt):
        path, node, depth = [], self.root, 0
        while depth < len(prompt) and prompt[depth] in node.children:
            node = node.children[prompt[depth]]
            shared = sum(takewhile(bool, map(int.__eq__, node.ids, prompt[depth:])))
            if shared < len(node.ids):
                rest, children = node, {node.ids[shared]: node}
                node = replace(rest, ids=rest.ids[:shared], children=children, tiers={*rest.tiers})
                node.parent.children[node.ids[0]] = rest.parent = node
                rest.ids, rest.start = rest.ids[shared:], rest.start + shared
                rest.used = next(self.clock)
            path.append(node)
            depth += shared
        return path

    def copy_to_host(self, least_hits):
        nodes = [n for n in self.path if "host" not in n.tiers and n.hits >= least_hits]
        self.evict("host", sum(len(node.ids) for node in nodes))
        for node in nodes:
            node.tiers.add("host")

    def evict(self, tier, wanted_blocks):
        victims = []
        while True:
            held = [node for node in self.root.below() if tier in node.tiers]
            if sum(len(node.ids) for node in held) + wanted_blocks <= self.capacity[tier]:
                return victims
            leaves = [
                node
                for node in held
                if node not in self.path
                and not any(tier in child.tiers for child in node.children.values())
                and (tier == "gpu" or "gpu" not in node.tiers)
            ]
            victims.append(min(leaves, key=lambda node: (self.class_of(node), node.used)))
            victims[-1].tiers.remove(tier)
