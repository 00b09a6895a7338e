"""The tokens of transformers' greedy decoding, which every GPT-2 must reproduce."""

import torch
import transformers

from benchmarks.measurement import Measurement
from benchmarks.workloads import GPT2_MODEL, GPT2_PROMPT, GPT2_TOKENS


def version() -> str:
    return str(transformers.__version__)


def gpt2() -> Measurement:
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        GPT2_MODEL, dtype=torch.float32
    )
    prompt = tokenizer(GPT2_PROMPT, return_tensors="pt")
    (sequence,) = model.generate(**prompt, do_sample=False, max_new_tokens=GPT2_TOKENS)
    return Measurement(tokens=sequence[prompt.input_ids.shape[1] :].tolist())
