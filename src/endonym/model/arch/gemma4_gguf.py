"""Loads a Gemma 4 model from a GGUF file.

transformers' own loader misses the layer scalars, the shared keys and values, the per-layer
embeddings' size and the soft cap. Here every setting and weight comes from the file, as in
llama.cpp. The file holds the text model only, even if the original also reads images and sound.
"""

from typing import Any

import gguf
import torch
import transformers

from endonym.model.gguf.reader import GgufFile

ARCHITECTURE = "gemma4"
_ROPE_FACTORS = "rope_freqs.weight"  # 1 for each pair of dimensions that rotates, else very large
_FULL_VOCABULARY, _TURN_ENDS = 262_144, [106, 50]  # <turn|> and <|tool_response>
_ROUTER = {"router.scale": "ffn_gate_inp.scale", "router.per_expert_scale": "ffn_down_exps.scale"}


def config_in(file: GgufFile) -> Any:
    """Build the text model's config from the file's metadata and the shapes of its tensors."""
    own = {key.removeprefix(f"{ARCHITECTURE}."): value for key, value in file.metadata.items()}
    slides = own["attention.sliding_window_pattern"]
    heads, widths = (
        value if isinstance(value, list) else [value] * len(slides)
        for value in (own["attention.head_count_kv"], own["feed_forward_length"])
    )
    full, (vocab_size, width) = slides.index(False), file.tensors["token_embd.weight"].shape
    per_layer = file.tensors.get("per_layer_token_embd.weight")
    rotated = float((file.weights(_ROPE_FACTORS, torch.float32) == 1).float().mean())
    turn_ends = _TURN_ENDS if vocab_size >= _FULL_VOCABULARY else []
    settings = {
        "vocab_size": vocab_size,
        "hidden_size": width,
        "intermediate_size": widths[0],
        "use_double_wide_mlp": widths[-1] != widths[0],
        "num_hidden_layers": len(slides),
        "layer_types": ["sliding_attention" if one else "full_attention" for one in slides],
        "sliding_window": own["attention.sliding_window"],
        "num_attention_heads": own["attention.head_count"],
        "num_key_value_heads": heads[0],
        "num_global_key_value_heads": heads[full],
        "head_dim": own["attention.key_length_swa"],
        "global_head_dim": own["attention.key_length"],
        "attention_k_eq_v": f"blk.{full}.attn_v.weight" not in file.tensors,
        "num_kv_shared_layers": own.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": own.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": per_layer.shape[0] if per_layer else vocab_size,
        "enable_moe_block": bool(own.get("expert_count")),
        "num_experts": own.get("expert_count"),
        "top_k_experts": own.get("expert_used_count"),
        "moe_intermediate_size": own.get("expert_feed_forward_length"),
        "max_position_embeddings": own["context_length"],
        "rms_norm_eps": own["attention.layer_norm_rms_epsilon"],
        "final_logit_softcapping": own.get("final_logit_softcapping"),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "bos_token_id": own.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": [own["tokenizer.ggml.eos_token_id"], *turn_ends],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": own["rope.freq_base_swa"]},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": own["rope.freq_base"],
                "partial_rotary_factor": rotated,
            },
        },
    }
    return transformers.Gemma4TextConfig(**settings)


def model_in(file: GgufFile, dtype: torch.dtype) -> tuple[Any, dict[str, Any]]:
    """Return the model and transformers' loading report, which lists any missing weights."""
    config = config_in(file)
    with torch.device("meta"):
        keys = transformers.Gemma4ForCausalLM(config).state_dict()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GEMMA4, config.num_hidden_layers)
    stored = {key: _name_in_gguf(key, names) for key in keys}
    weights = {key: file.weights(n, dtype) for key, n in stored.items() if n in file.tensors}
    model, report = transformers.Gemma4ForCausalLM.from_pretrained(
        None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
    )
    return model, report


def _name_in_gguf(key: str, names: gguf.TensorNameMap) -> str:
    """The converter adds `.weight` to tensors that have no such ending, as `layer_scalar`."""
    for ending, name in _ROUTER.items():
        if key.endswith(ending):
            return f"blk.{key.split('.')[2]}.{name}"
    return f"{names.get_name(key.removesuffix('.weight'))}.weight"
