"""--warm-start: start the caption decoder from BART's, which already writes English.

Each layer's `join` begins by passing the text attention's output alone, so the image, the faces
and the objects have no effect at first, and the untrained decoder computes exactly what BART does.

Worth: unmeasured by itself, as this decoder was not scored from random weights. See warm.py.
"""

from typing import Any

import torch

from config import Config
from decoder import Decoder
from support import pretrained
from support.console import UserError, flag

POSITION_OFFSET = 2  # BART never uses the first two rows of its position table


def load_bart_decoder(config: Config) -> Any:
    """BART's decoder, once its shape is known to be the one that the config describes."""
    from transformers import AutoModel

    with pretrained.loading(config.text_model, "--text-model"):
        model = pretrained.hub_model(AutoModel, config.text_model)
        if model.config.model_type != "bart" or model.config.scale_embedding:
            raise ValueError("a warm start needs a BART")
    bart = model.config
    needed = {
        "mixer": "attention",
        "activation": bart.activation_function,
        "width": bart.d_model,
        "layers": bart.decoder_layers,
        "heads": bart.decoder_attention_heads,
        "feed_forward": bart.decoder_ffn_dim,
        "max_tokens": min(config.max_tokens, bart.max_position_embeddings - 3),
    }
    if wrong := [f"{flag(k)} {v}" for k, v in needed.items() if getattr(config, k) != v]:
        raise UserError(
            f"the decoder must have the shape of {config.text_model}; use {' '.join(wrong)}"
        )
    return model.get_decoder()


def warm_start(decoder: Decoder, config: Config) -> None:
    """Copy BART's weights. The embeddings stay frozen: a small corpus would spoil rare words."""
    copy_decoder(decoder, load_bart_decoder(config))


@torch.no_grad()
def copy_decoder(decoder: Decoder, bart: Any) -> None:
    rows = bart.embed_tokens.weight[: decoder.tokens.size]  # some BARTs have none for <mask>
    decoder.embedding.weight.zero_()[: len(rows)] = rows
    decoder.embedding.requires_grad_(False)
    positions = bart.embed_positions.weight[POSITION_OFFSET:]
    decoder.positions.weight.copy_(positions[: decoder.positions.num_embeddings])
    copy(decoder.norm, bart.layernorm_embedding)

    ours: Any
    for ours, theirs in zip(decoder.layers, bart.layers, strict=True):
        copy_attention(ours.mixer, theirs.self_attn)
        copy(ours.after["mixer"].norm, theirs.self_attn_layer_norm)
        copy_attention(ours.cross["text"], theirs.encoder_attn)
        copy(ours.after["text"].norm, theirs.encoder_attn_layer_norm)
        copy(ours.feed_forward[0], theirs.fc1)
        copy(ours.feed_forward[2], theirs.fc2)
        copy(ours.after["feed_forward"].norm, theirs.final_layer_norm)
        blocks = [
            torch.eye(decoder.embedding.embedding_dim) * (name == "text") for name in ours.cross
        ]
        ours.join.weight.copy_(torch.cat(blocks, 1))  # [I 0 0 0]
        ours.join.bias.zero_()


def copy_attention(ours: Any, theirs: Any) -> None:
    copy(ours.query, theirs.q_proj)
    copy(ours.key_value, theirs.k_proj, theirs.v_proj)
    copy(ours.output, theirs.out_proj)


def copy(ours: Any, *theirs: Any) -> None:
    ours.weight.copy_(torch.cat([part.weight for part in theirs]))
    ours.bias.copy_(torch.cat([part.bias for part in theirs]))
