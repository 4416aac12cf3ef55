"""Tiny text checkpoints in the hub's layout, written without a network or PyTorch."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers.implementations import BertWordPieceTokenizer

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def write_tiny_bert(folder, vocabulary_words, *, family="bert", depth=2, width=16, positions=512):
    """Writes a random BERT (or, with family="distilbert", a DistilBERT) and returns its folder.

    Token ids follow `SPECIAL_TOKENS`, then the words in lower case. "##ing" is a word piece.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokens = dict.fromkeys([*SPECIAL_TOKENS, *(word.lower() for word in vocabulary_words)])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))

    config = {"model_type": family, "vocab_size": len(tokens), "max_position_embeddings": positions}
    tables = {"word": len(tokens), "position": positions}
    if family == "bert":
        keys = "hidden_size intermediate_size num_attention_heads num_hidden_layers"
        config["type_vocab_size"] = tables["token_type"] = 2
        stack = "encoder"
        dense = "attention.self.query attention.self.key attention.self.value"
        dense += " attention.output.dense intermediate.dense output.dense"
        norms = "attention.output.LayerNorm output.LayerNorm"
    else:
        keys = "dim hidden_dim n_heads n_layers"
        stack = "transformer"
        dense = "attention.q_lin attention.k_lin attention.v_lin"
        dense += " attention.out_lin ffn.lin1 ffn.lin2"
        norms = "sa_layer_norm output_layer_norm"
    config.update(zip(keys.split(), (width, 2 * width, 2, depth), strict=True))
    (folder / "config.json").write_text(json.dumps(config))

    rng, tensors = np.random.default_rng(0), {}

    def add(name, weight):
        tensors[f"{name}.weight"] = weight
        tensors[f"{name}.bias"] = rng.normal(0, 0.1, len(weight))

    for table, rows in tables.items():
        scale = 1 if table == "word" else 0.3
        tensors[f"embeddings.{table}_embeddings.weight"] = rng.normal(0, scale, (rows, width))
    add("embeddings.LayerNorm", rng.normal(1, 0.1, width))
    shapes = [(width, width)] * 4 + [(2 * width, width), (width, 2 * width)]
    for index in range(depth):
        for name, shape in zip(dense.split(), shapes, strict=True):
            add(f"{stack}.layer.{index}.{name}", rng.normal(0, shape[1] ** -0.5, shape))
        for name in norms.split():
            add(f"{stack}.layer.{index}.{name}", rng.normal(1, 0.1, width))
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return str(folder)


def state_pooling(folder, **settings):
    """Makes a checkpoint a sentence-transformers model with these pooling settings."""
    Path(folder, "1_Pooling").mkdir(exist_ok=True)
    Path(folder, "1_Pooling/config.json").write_text(json.dumps(settings))


def keep_only_vocabulary(folder):
    """Replaces tokenizer.json with the vocab.txt of older checkpoints."""
    path = Path(folder, "tokenizer.json")
    vocabulary = json.loads(path.read_text())["model"]["vocab"]
    Path(folder, "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    path.unlink()


def shard(folder):
    """Replaces model.safetensors with two shards and their index."""
    path = Path(folder, "model.safetensors")
    tensors = load_file(path)
    places = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for place in set(places.values()):
        save_file({k: v for k, v in tensors.items() if places[k] == place}, Path(folder, place))
    Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    path.unlink()
