"""A language model with random weights and a token for each byte."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

KV_HEADS, HEAD_SIZE = 2, 16


def save_tiny_model(folder, kind="llama", layers=2, **changes):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: n for n, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    shape = {
        "vocab_size": 256,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_SIZE,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,  # so that attention is far from even
    }
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **shape | changes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
