"""A prompt's KV on its way from the replica that computed it to the one that will decode."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct
from kvtune.sim.deployment import Deployment
from kvtune.traces.tree import Floats


class Transfers(Struct):
    """A transfer takes the links of both replicas. Each link carries one at a time."""

    prompt_s: Floats  # by tokens
    token_s: float  # that a token which the receiver has cached saves
    link_free_s: Floats  # by replica

    @classmethod
    def of(cls, deployment: Deployment, longest_tokens: int) -> Self:
        link_free_s = np.zeros(deployment.all_replicas)
        if deployment.decode is None:
            return cls(np.zeros(0), 0.0, link_free_s)
        sender, receiver = deployment.cost, deployment.decode.cost.replica
        bytes_per_s = min(sender.replica.tp, receiver.tp) * sender.transfer_bytes_per_s
        prompt_bytes = receiver.held_bytes(np.arange(longest_tokens + 1))
        token_bytes = receiver.kv_bytes_per_token if receiver.model.layers_of("full") else 0
        return cls(prompt_bytes / bytes_per_s, token_bytes / bytes_per_s, link_free_s)

    def start(self, row: Row, receiver: int, cached_tokens: int, now_s: float) -> float:
        """Queue what the receiver lacks of a request's prompt, and return when it has arrived."""
        free_s = self.link_free_s
        row.transfer_s = self.prompt_s[row.input_tokens] - cached_tokens * self.token_s
        end_s: float = max(now_s, free_s[row.replica], free_s[receiver]) + row.transfer_s
        free_s[row.replica] = free_s[receiver] = end_s
        return end_s
