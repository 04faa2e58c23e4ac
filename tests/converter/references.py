"""Makes tiny checkpoints with Transformers, and what Transformers and llama.cpp make of them.

It runs in the environment with PyTorch. Usage: references.py LLAMA_CPP_FOLDER WORK_FOLDER

The work folder has a `cases.json`, and a folder for each case's tokenizer. Each case gets a folder
with `checkpoint/`, llama.cpp's `theirs.gguf`, and Transformers' `logits.npy` and `tokens.json`.
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from sentencepiece import sentencepiece_model_pb2
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    LlamaTokenizerFast,
    PreTrainedTokenizerFast,
)


def read_tokenizer(folder):
    options = json.loads((folder / "options.json").read_bytes())
    if not (folder / "pieces.json").exists():
        return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **options)
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.trainer_spec.byte_fallback = True
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.remove_extra_whitespaces = False
    for piece, score, kind in json.loads((folder / "pieces.json").read_bytes()):
        model.pieces.add(piece=piece, score=score, type=kind)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    return LlamaTokenizerFast(str(folder / "tokenizer.model"), from_slow=True, **options)


def random_model(config):
    """Transformers would start every bias at 0 and every norm at 1, which hides a mix-up."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.data = torch.randn(weight.shape) / weight.shape[-1] ** 0.5 + ("norm" in name)
    return model.to(torch.bfloat16)


def make(case, folder, tokenizer, texts, prompt):
    checkpoint = folder / "checkpoint"
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    sizes = {"vocab_size": len(tokenizer) + case["spare_rows"], "pad_token_id": None}
    model = random_model(AutoConfig.for_model(**case["config"], **ids, **sizes))
    model.generation_config = GenerationConfig(**case["generation"], **ids)
    model.save_pretrained(checkpoint, max_shard_size="10MB")
    tokenizer.save_pretrained(checkpoint)

    saved = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.no_grad():
        np.save(folder / "logits.npy", saved(torch.tensor([prompt])).logits[0].numpy())
    tokens = AutoTokenizer.from_pretrained(checkpoint)(texts).input_ids
    (folder / "tokens.json").write_text(json.dumps(tokens))


def main(llama_cpp, work):
    torch.set_num_threads(1)
    sys.path.insert(0, str(llama_cpp))
    plan = json.loads((work / "cases.json").read_bytes())
    for name, case in plan["cases"].items():
        folder = work / name
        make(case, folder, read_tokenizer(work / case["tokenizer"]), plan["texts"], plan["prompt"])
        sys.argv[1:] = [f"{folder}/checkpoint", "--outtype=q8_0", f"--outfile={folder}/theirs.gguf"]
        runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
