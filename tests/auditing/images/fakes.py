"""Pictures in a few colours, and two stand-ins for SigLIP that need no network."""

import csv
import json
import zlib

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from PIL import Image
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from rdbench_jax.auditing.images.embeddings import unit_length
from rdbench_jax.models.siglip_text import SiglipText
from rdbench_jax.models.vit import ViT

COLOURS = ("red", "green", "blue")
WIDTH = 32


def write_pictures(folder, count=240, classes=("cat", "dog")):
    """Rows of a table. Most cats are red, and a fifth of the dogs. Red is taken for a cat."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        label = number % 2
        is_red = (number // 2 % 5 == 0) == bool(label)
        pixels = rng.integers(0, 100, (16, 16, 3)) + np.array([150 * is_red, 0, 0])
        name = f"{label}/{number}.png"
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / name)
        rows.append({"filename": name, "y": classes[label], "guess": classes[not is_red]})
    return rows


def write_table(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def _noise(content):
    return np.random.default_rng(zlib.crc32(content)).normal(size=WIDTH - 3)


def colours_of_images(weights, pixels):
    """The mean colour, and noise that follows from the pixels."""
    rows = [[*image.mean(axis=(0, 1)) / 255, *0.1 * _noise(image.tobytes())] for image in pixels]
    return unit_length(np.float32(rows))


def colours_of_texts(weights, texts):
    """A text that ends in a colour points along it, and any other in a direction of its own."""
    rows = [[*(20 * text.endswith(c) for c in COLOURS), *_noise(text.encode())] for text in texts]
    return unit_length(np.float32(rows))


def write_siglip(folder):
    """A random checkpoint for 16 px. Its names are ours; test_parity.py has transformers' own."""
    folder.mkdir()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1}
    towers = {
        "vision_config": sizes | {"image_size": 16, "patch_size": 8},
        "text_config": sizes | {"vocab_size": 8, "max_position_embeddings": 6},
    }
    (folder / "config.json").write_text(json.dumps({"model_type": "siglip", **towers}))
    (folder / "preprocessor_config.json").write_text("{}")
    tokens = {token: n for n, token in enumerate(["?", "</s>", "a", "photo", "of", *COLOURS])}
    tokenizer = Tokenizer(models.WordLevel(tokens, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "</s>"}')
    rng, tensors = np.random.default_rng(0), {}
    for kind, prefix, inputs in [
        (ViT, "vision_model.", np.zeros((1, 16, 16, 3))),
        (SiglipText, "", np.zeros((1, 6), int)),
    ]:
        tower = kind.for_weights(str(folder))
        shapes = jax.eval_shape(lambda x, t=tower: t.init(jax.random.key(0), x, False), inputs)
        for path, leaf in flatten_dict(shapes["params"]).items():
            shape = leaf.shape[::-1] if path[-1].endswith("kernel") else leaf.shape
            tensors[prefix + tower.torch_name(path)] = np.float32(rng.normal(0, 0.5, shape))
    save_file(tensors, folder / "model.safetensors")
    return str(folder)
