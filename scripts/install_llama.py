"""Installs the real model server that the integration tests start: llama.cpp for the CPU, and SmolLM2 as a GGUF file.

Both go to the user's cache folder, and a second call does nothing.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HOME = user_cache_path("ade-tests")
ENVIRONMENT = HOME / "llama.cpp"
SERVER = ENVIRONMENT / "bin" / "llama-server"
WEIGHTS = HOME / "smollm2-135m-instruct-q8.gguf"


def install_server() -> None:
    if shutil.which("micromamba") is None:
        sys.exit("micromamba is not on the PATH. Install it, so that it can fetch llama.cpp from conda-forge.")
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(ENVIRONMENT)]
    subprocess.run([*command, "--channel", "conda-forge", "llama.cpp=*=cpu*"], check=True)


def convert_model() -> None:
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_text())
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))

    partial = WEIGHTS.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for name, tensor in weights.items():
        values = tensor.float().numpy()
        if heads := rotated_heads.get(name.split(".")[-2]):
            # transformers rotates a head's two halves against each other, and llama.cpp its neighbouring rows.
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        renamed = names.get_name(name, try_suffixes=(".weight",))
        assert renamed is not None, name
        if values.ndim == 1:
            writer.add_tensor(renamed, values)
        else:
            writer.add_tensor(renamed, gguf.quantize(values, eight_bits), raw_dtype=eight_bits)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(WEIGHTS)


def main() -> None:
    HOME.mkdir(parents=True, exist_ok=True)
    if not SERVER.exists():
        install_server()
    if not WEIGHTS.exists():
        convert_model()
    print(f"llama.cpp and {MODEL} are in {HOME}.")


if __name__ == "__main__":
    main()
