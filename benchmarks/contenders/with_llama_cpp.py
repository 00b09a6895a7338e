"""GPT-2 in float32 on llama.cpp's `llama-completion`, by that program's own timer."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
from tokenizers import Tokenizer

from benchmarks.gpt2_weights import load_config, load_weights, read_text
from benchmarks.measurement import Measurement, Missing
from benchmarks.workloads import GPT2_PROMPT, GPT2_TOKENS, usable_cores

PROGRAM = "llama-completion"


def _run(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [PROGRAM, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=True,
    )


def version() -> str:
    return str(re.findall(r"version: (.*)", _run("--version").stderr)[0])


def write_model(path: Path) -> None:
    config = load_config()
    writer: Any = gguf.GGUFWriter(path, "gpt2")
    writer.add_context_length(config["n_positions"])
    writer.add_block_count(config["n_layer"])
    writer.add_head_count(config["n_head"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    ids = json.loads(read_text("vocab.json"))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(ids, key=ids.get))
    _, *merges = read_text("merges.txt").splitlines()
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in load_weights(transposed=True).items():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gpt2() -> Measurement:
    if shutil.which(PROGRAM) is None:
        raise Missing(f"{PROGRAM} is not on PATH")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "gpt2.gguf")
        write_model(model)
        done = _run(
            *("--model", model, "--prompt", GPT2_PROMPT, "--predict", GPT2_TOKENS),
            *("--threads", usable_cores(), "--ctx-size", 128, "--temp", 0),
            *("--cache-type-k", "f32", "--cache-type-v", "f32"),
            *("--no-conversation", "--no-display-prompt", "--perf", "--offline"),
            # Both were measured to be faster than the defaults.
            *("--flash-attn", "off", "--no-mmap"),
        )
    # The prompt's rate comes before this one.
    rate = float(re.findall(r"([\d.]+) tokens per second", done.stderr)[-1])
    # It prints only text, and two line breaks after it.
    text = done.stdout.removesuffix("\n\n")
    tokenizer: Any = Tokenizer.from_str(read_text("tokenizer.json"))
    return Measurement(1 / rate, tokenizer.encode(text).ids)
