"""Options about the scheduler and the fleet."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from kvtune.models.gpus import Gpu
    from kvtune.sim.deployment import Batching

ReplicasOption = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="That share the traffic. [default: 1]")
]


@dataclass(frozen=True, kw_only=True)
class BatchingOptions:
    max_num_batched_tokens: Annotated[
        int | None, Option(min=1, max=2**22, metavar="N", help="Per step. [default: vLLM's]")
    ] = None
    max_num_seqs: Annotated[
        int | None, Option(min=1, metavar="N", help="Requests at once. [default: vLLM's]")
    ] = None
    watermark: Annotated[
        float, Option(metavar="SHARE", help="Of HBM, that admission leaves free.")
    ] = 0.0
    reserve_full_isl: Annotated[
        bool, Option(help="Admit a request only if its whole prompt fits.")
    ] = True

    def for_gpu(self, gpu: "Gpu") -> "Batching":
        from kvtune.sim.deployment import Batching

        usual = Batching.default_for(gpu)
        return Batching(
            self.max_num_batched_tokens or usual.max_num_batched_tokens,
            self.max_num_seqs or usual.max_num_seqs,
            self.reserve_full_isl,
            self.watermark,
        )
