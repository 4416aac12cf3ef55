"""Each pretrained backbone against a PyTorch implementation that reads the same files."""

import json
import re

import jax
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.datasets import load_sample_images

from rdbench_jax.data.images.decoding import normalize_photos
from rdbench_jax.diagnostics import capture_layers
from rdbench_jax.models import BACKBONES, build_model, load_backbone, monitored_layers
from rdbench_jax.models.positions import resize_positions
from rdbench_jax.models.pretrained import pretrained_variables
from rdbench_jax.models.siglip_text import SiglipText, tokenize
from rdbench_jax.models.tokenizer import PADDING, encode
from rdbench_jax.trained import load_model

pytestmark = pytest.mark.slow

TOLERANCE, LENGTH = 1e-3, 32
TEXTS = [
    "Nobody expected the ferry to leave on time, least of all its captain.",
    'Her naïve résumé said "unflappable",\nand it cost $4.50 to print in 東京.',
    "No.",
]
PAIRS = [
    "The ferry was never late.",
    "She had applied for every job in the harbour, twice, before anyone thought to write back.",
    "Yes!",
]


def original(package):
    return pytest.importorskip(package, reason=f"the PyTorch original needs {package}")


def ours(name, weights, inputs):
    model = build_model(name, 2, weights=weights)
    variables = load_backbone(model, weights, jax.eval_shape(model.init, jax.random.key(0), inputs))
    variables["params"]["head"] = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), variables["params"]["head"]
    )
    layers = monitored_layers(name)
    found = jax.jit(lambda v, x: capture_layers(model, v, layers, x)[1])(variables, inputs)
    return [found[layer] for layer in layers]


def photographs(height, width):
    photos = [Image.fromarray(x).resize((width, height)) for x in load_sample_images().images]
    return np.asarray(normalize_photos({"image": np.stack(photos)}), np.float32)


def assert_parity(found, expected):
    errors = [float(np.abs(a - b.numpy()).max()) for a, b in zip(found, expected, strict=True)]
    print(f"Largest difference: {np.max(errors):.1e}")
    assert np.max(errors) < TOLERANCE
    assert np.ptp(found[-1], axis=0).max() > 100 * TOLERANCE


def renamed_for_transformers(name):
    for pattern, replacement in [
        (r"^conv1", "embedder.embedder.convolution"),
        (r"^bn1", "embedder.embedder.normalization"),
        (r"^layer(\d)", lambda match: f"encoder.stages.{int(match[1]) - 1}.layers"),
        (r"conv(\d)", lambda match: f"layer.{int(match[1]) - 1}.convolution"),
        (r"bn(\d)", lambda match: f"layer.{int(match[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
    ]:
        name = re.sub(pattern, replacement, name)
    return name


@pytest.mark.parametrize(("name", "side"), [("resnet18", 224), ("resnet18", 64), ("resnet50", 224)])
def test_resnets_agree_with_transformers(name, side):
    torch, transformers = original("torch"), original("transformers")
    from safetensors.torch import load_file

    inputs = photographs(side, side)
    weights = BACKBONES[name].PRETRAINED
    found = ours(name, weights, inputs)

    resnet18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    config = transformers.ResNetConfig(**(resnet18 if name == "resnet18" else {}))
    with torch.device("meta"):
        network = transformers.ResNetModel(config).eval()
    tensors = load_file(hf_hub_download(weights, "model.safetensors"))
    del tensors["fc.weight"], tensors["fc.bias"]
    network.load_state_dict(
        {renamed_for_transformers(key): tensor for key, tensor in tensors.items()}, assign=True
    )
    with torch.no_grad():
        maps = network(torch.tensor(inputs).permute(0, 3, 1, 2), output_hidden_states=True)
    assert_parity(found, [stage.mean((2, 3)) for stage in maps.hidden_states[1:]])


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets_in_transformers_own_naming_agree_with_it(name, tmp_path):
    torch, transformers = original("torch"), original("transformers")
    weights = "microsoft/resnet-50"
    if name == "resnet18":
        torch.manual_seed(0)
        sizes = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
        weights = str(tmp_path)
        transformers.ResNetModel(transformers.ResNetConfig(**sizes)).save_pretrained(weights)
    inputs = photographs(96, 96)
    network = transformers.ResNetModel.from_pretrained(weights).eval()
    with torch.no_grad():
        maps = network(torch.tensor(inputs).permute(0, 3, 1, 2), output_hidden_states=True)
    expected = [stage.mean((2, 3)) for stage in maps.hidden_states[1:]]
    assert_parity(ours(name, weights, inputs), expected)


def assert_vit_parity(weights, height, width):
    torch, transformers = original("torch"), original("transformers")
    inputs = photographs(height, width)
    network = transformers.AutoModel.from_pretrained(weights).eval()
    kind = network.config.model_type
    tower = network.vision_model if kind == "siglip" else network
    options = {} if kind == "dinov2" else {"interpolate_pos_encoding": True}
    with torch.no_grad():
        out = tower(torch.tensor(inputs).permute(0, 3, 1, 2), output_hidden_states=True, **options)
    tokens, depth = out.last_hidden_state, len(out.hidden_states) - 1
    features = {
        "dinov2": torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1),
        "vit": tokens[:, 0],
    }.get(kind, out.pooler_output)
    means = [out.hidden_states[depth * quarters // 4].mean(1) for quarters in (1, 2, 3)]
    assert_parity(ours("vit", weights, inputs), [*means, features])


@pytest.mark.parametrize("size", [(20, 20), (12, 28)], ids=["as trained", "resized"])
@pytest.mark.parametrize(
    "architecture",
    [
        *("Dinov2ForImageClassification", "ViTForImageClassification", "SiglipModel"),
        *("Dinov2Model", "ViTModel", "SiglipVisionModel"),
    ],
)
def test_tiny_vits_agree_with_transformers(architecture, size, tmp_path):
    torch, transformers = original("torch"), original("transformers")
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
    vision = {**sizes, "image_size": 20, "patch_size": 4}
    vision |= {"mlp_ratio": 2} if "Dinov2" in architecture else {"intermediate_size": 40}
    if architecture == "SiglipModel":
        vision = {"vision_config": vision, "text_config": {**sizes, "intermediate_size": 8}}
    kind = getattr(transformers, architecture)
    torch.manual_seed(0)
    network = kind(kind.config_class(**vision))
    # Fresh biases, norms and gains are all alike, which would hide a mix-up among them.
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    if size == (20, 20):
        network.save_pretrained(tmp_path)
    else:  # in shards, and under the names of its own `state_dict`
        network.save_pretrained(tmp_path, max_shard_size="20KB", save_original_format=False)
    assert_vit_parity(str(tmp_path), *size)


@pytest.mark.parametrize("side", [224, 98])
def test_dinov2_agrees_with_transformers(side):
    assert_vit_parity(BACKBONES["vit"].PRETRAINED, side, side)


@pytest.mark.parametrize("side", [224, 128])
def test_siglips_image_tower_agrees_with_transformers(side):
    assert_vit_parity(SiglipText.PRETRAINED, side, side)


def test_siglips_text_tower_agrees_with_transformers():
    torch, transformers = original("torch"), original("transformers")
    original("sentencepiece")
    weights, texts = SiglipText.PRETRAINED, [*TEXTS, "A close-up of a T-shirt", " ".join(PAIRS * 3)]
    tokens = tokenize(weights, texts)
    theirs = transformers.AutoTokenizer.from_pretrained(weights)
    expected = theirs(texts, padding="max_length", truncation=True)["input_ids"]
    np.testing.assert_array_equal(tokens, expected)
    assert tokens[-1, -2] != tokens[0, -2]  # one is cut, and one is padded

    tower = SiglipText.for_weights(weights)
    shapes = jax.eval_shape(lambda: tower.init(jax.random.key(0), tokens, False))
    variables = pretrained_variables(tower, weights, shapes)
    found = jax.jit(lambda v: tower.apply(v, tokens, False))(variables)
    network = transformers.AutoModel.from_pretrained(weights).eval().text_model
    with torch.no_grad():
        assert_parity([found], [network(torch.tensor(expected)).pooler_output])


@pytest.mark.parametrize(("side", "size"), [(37, (7, 7)), (14, (8, 24)), (2, (1, 5)), (1, (3, 2))])
def test_positions_are_resized_as_pytorch_does(side, size):
    torch = original("torch")
    table = np.random.default_rng(0).normal(size=(side * side, 3)).astype(np.float32)
    grid = torch.tensor(table.T).reshape(1, 3, side, side)
    expected = torch.nn.functional.interpolate(grid, size, mode="bicubic").reshape(3, -1).T
    np.testing.assert_allclose(resize_positions(table, *size), expected.numpy(), atol=2e-5)


@pytest.mark.parametrize(
    ("name", "weights", "depths"),
    [
        ("bert", "google-bert/bert-base-uncased", (3, 6, 9)),
        ("bert", "sentence-transformers/all-MiniLM-L6-v2", (1, 3, 4)),
        ("distilbert", "distilbert/distilbert-base-uncased", (1, 3, 4)),
        ("distilbert", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", (1, 3, 4)),
    ],
)
def test_text_models_agree_with_transformers(name, weights, depths):
    torch, transformers = original("torch"), original("transformers")
    inputs = np.concatenate([encode(weights, TEXTS, pairs, LENGTH) for pairs in (None, PAIRS)])
    found = ours(name, weights, inputs)

    theirs = transformers.AutoTokenizer.from_pretrained(weights)
    options = {"padding": "max_length", "truncation": True, "max_length": LENGTH}
    singles, pairs = theirs(TEXTS, **options), theirs(TEXTS, PAIRS, **options)
    batch = {key: torch.tensor(singles[key] + pairs[key]) for key in singles}
    real = batch["attention_mask"]
    assert real.sum(1).min() < LENGTH == real.sum(1).max()  # one is padded, and one is cut
    np.testing.assert_array_equal(inputs[..., 0], batch["input_ids"])
    np.testing.assert_array_equal(inputs[..., 2] != PADDING, real)

    network = transformers.AutoModel.from_pretrained(weights).eval()
    with torch.no_grad():
        states = network(**batch, output_hidden_states=True).hidden_states
    means = [
        (states[d] * real[..., None]).sum(1) / real.sum(1, keepdim=True) for d in (*depths, -1)
    ]
    features = means[-1] if weights.startswith("sentence-transformers") else states[-1][:, 0]
    assert_parity(found, [*means[:-1], features])


def test_a_vit_of_timm_comes_in_with_its_head_and_preprocessing(tmp_path):
    """transformers wrote the tensors, and they are renamed and packed as timm has them."""
    torch, transformers = original("torch"), original("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 192, "intermediate_size": 768, "num_attention_heads": 3}
    config = transformers.ViTConfig(**sizes, image_size=32, layer_norm_eps=1e-6, num_labels=3)
    network = transformers.ViTForImageClassification(config).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    network.save_pretrained(tmp_path)
    theirs = {
        k.removeprefix("vit."): v for k, v in load_file(tmp_path / "model.safetensors").items()
    }
    tensors = {
        "cls_token": theirs["embeddings.cls_token"],
        "pos_embed": theirs["embeddings.position_embeddings"],
    }
    whole = {
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
        "norm": "layernorm",
        "head": "classifier",
    }
    block = {
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "attn.proj": "attention.output.dense",
    }
    block |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
    for leaf in ("weight", "bias"):
        tensors |= {f"{new}.{leaf}": theirs[f"{old}.{leaf}"] for new, old in whole.items()}
        for n in range(12):
            tensors |= {
                f"blocks.{n}.{new}.{leaf}": theirs[f"encoder.layer.{n}.{old}.{leaf}"]
                for new, old in block.items()
            }
            parts = (
                f"encoder.layer.{n}.attention.attention.{x}.{leaf}"
                for x in ("query", "key", "value")
            )
            tensors[f"blocks.{n}.attn.qkv.{leaf}"] = np.concatenate(
                [theirs[part] for part in parts]
            )
    save_file(tensors, tmp_path / "model.safetensors")
    own = {
        "input_size": [3, 32, 32],
        "crop_pct": 0.8,
        "interpolation": "bicubic",
        "mean": [0.4] * 3,
        "std": [0.2] * 3,
    }
    config = {
        "architecture": "vit_tiny_patch16_32",
        "label_names": list("xyz"),
        "pretrained_cfg": own,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8))
    pixels = np.float32(image.resize((60, 40), Image.Resampling.BICUBIC))[4:36, 14:46] / 255
    expected = network(torch.tensor((pixels - 0.4) / 0.2).permute(2, 0, 1)[None]).logits.softmax(1)
    model = load_model(tmp_path)
    assert model.class_names == ("x", "y", "z")
    np.testing.assert_allclose(model.probabilities([image]), expected, atol=1e-4)
