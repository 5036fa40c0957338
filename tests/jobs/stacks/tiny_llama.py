"""A random one-layer Llama. As a program, saves it with a tokenizer into the given directory."""

import sys

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast


def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 260}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes))


def tokenizer():
    symbols = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    by_byte = Tokenizer(models.BPE({symbol: id_ for id_, symbol in enumerate(symbols)}, []))
    by_byte.pre_tokenizer = pre_tokenizers.ByteLevel()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=by_byte, **special)


if __name__ == "__main__":
    model().save_pretrained(sys.argv[1])
    tokenizer().save_pretrained(sys.argv[1])
