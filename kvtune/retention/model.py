"""A transformers model whose attention runs through our caches."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from kvtune.errors import InputError, MissingResourceError
from kvtune.retention.cache import LayerCache
from kvtune.retention.eviction import EVICTION_CLASSES
from kvtune.retention.request import Method
from kvtune.retention.storage import stores_for

# These rotate whole heads in the same way, and change no logit after the output head.
ARCHITECTURES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_FIXED_ROPES = ("default", "linear", "llama3", "yarn")
_ATTENTION = "kvtune"


def _attention(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float,
    kvtune_caches: list[LayerCache],
    **_: Any,
) -> tuple[Tensor, None]:
    return kvtune_caches[layer.layer_idx].attend(query, key, value, scaling).transpose(1, 2), None


transformers.AttentionInterface.register(_ATTENTION, _attention)


@dataclass(frozen=True)
class LanguageModel:
    network: Any
    tokenizer: Any
    kv_dtype: torch.dtype  # the checkpoint's, though a CPU computes in float32

    @classmethod
    def load(cls, source: str, device: str | None) -> Self:
        if device == "cuda" and not torch.cuda.is_available():
            raise MissingResourceError("torch finds no GPU. Use --device cpu.")
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config = _fetched(AutoConfig, source)
        _check_supported(config, source)
        kv_dtype = config.dtype or torch.float32
        dtype = kv_dtype if device == "cuda" else torch.float32
        options = {"dtype": dtype, "attn_implementation": _ATTENTION, "output_loading_info": True}
        network, info = _fetched(AutoModelForCausalLM, source, **options)
        if missing := sorted(info["missing_keys"]):
            raise InputError(f"{source} lacks weights, such as {missing[0]}. Copy it again.")
        return cls(network.to(device).eval(), _fetched(AutoTokenizer, source), kv_dtype)

    @property
    def weights(self) -> int:
        return int(self.network.num_parameters())

    @property
    def most_tokens(self) -> int:
        return int(self.network.config.max_position_embeddings)

    def encode(self, text: str, opens_prompt: bool = False) -> list[int]:
        """Markers like `<|im_end|>` in the text stay text."""
        options = {"add_special_tokens": opens_prompt, "split_special_tokens": True}
        return list(self.tokenizer(text, **options).input_ids)

    def new_caches(self, method: Method, budget_tokens: int, seed: int) -> list[LayerCache]:
        generator = torch.Generator().manual_seed(seed)
        kind = EVICTION_CLASSES[method.eviction] if method.eviction else None
        frequencies = self.network.model.rotary_emb.inv_freq.float()
        return [
            LayerCache(
                stores_for(method.quantization, self.kv_dtype),
                kind(budget_tokens, generator) if kind else None,
                frequencies,
            )
            for _ in range(self.network.config.num_hidden_layers)
        ]

    def read(self, ids: Tensor, caches: list[LayerCache]) -> Tensor:
        """Feed one chunk, [sequence, token], and return its last hidden states."""
        ids = ids.to(self.network.device)
        positions = torch.arange(ids.shape[1], device=ids.device)[None] + caches[0].seen_tokens
        with torch.no_grad():
            output = self.network.model(
                input_ids=ids, position_ids=positions, use_cache=False, kvtune_caches=caches
            )
        hidden: Tensor = output.last_hidden_state
        return hidden

    def log_probabilities(self, hidden: Tensor) -> Tensor:
        with torch.no_grad():
            logits: Tensor = self.network.lm_head(hidden)
        return logits.float().log_softmax(dim=-1).cpu()


def _fetched(kind: Any, source: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(source, trust_remote_code=False, **options)
    except Exception as error:  # transformers, the hub and safetensors each raise their own
        gist = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        if Path(source).exists() or source.startswith((".", "/")) or isinstance(error, ValueError):
            raise InputError(
                f"{source} can't be loaded: {gist}. Give a folder from `save_pretrained`, or the "
                f"id of a model of type {', '.join(ARCHITECTURES)}."
            ) from None
        raise MissingResourceError(
            f"{source} can't be downloaded: {gist}. Check the id and the network, set HF_TOKEN "
            "for a gated model, or give a folder."
        ) from None


def _check_supported(config: Any, source: str) -> None:
    if config.model_type not in ARCHITECTURES:
        trait = f"is of type {config.model_type}"
    elif getattr(config, "sliding_window", None):
        trait = "has a sliding window"
    elif (rope := config.rope_parameters.get("rope_type", "default")) not in _FIXED_ROPES:
        trait = f"has {rope} rotary positions"
    else:
        return
    raise InputError(
        f"{source} {trait}, which retention can't run. Use a model with full attention, of type "
        f"{', '.join(ARCHITECTURES)}."
    )
