"""Each pretrained backbone against a PyTorch implementation that reads the same files."""

import re

import jax
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_images

from rdbench_jax.data.images.decoding import normalize_photos
from rdbench_jax.diagnostics import capture_layers
from rdbench_jax.models import BACKBONES, build_model, load_backbone, monitored_layers
from rdbench_jax.models.tokenizer import PADDING, encode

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

    photos = [Image.fromarray(x).resize((side, side)) for x in load_sample_images().images]
    inputs = normalize_photos({"image": np.stack(photos)}).astype(np.float32)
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


@pytest.mark.parametrize(
    ("name", "weights", "depths"),
    [
        ("bert", "google-bert/bert-base-uncased", (3, 6, 9)),
        ("bert", "sentence-transformers/all-MiniLM-L6-v2", (1, 3, 4)),
        ("distilbert", "distilbert/distilbert-base-uncased", (1, 3, 4)),
    ],
)
def test_text_models_agree_with_transformers(name, weights, depths):
    torch, transformers = original("torch"), original("transformers")
    inputs = np.concatenate([encode(weights, TEXTS, pairs, LENGTH) for pairs in (None, PAIRS)])
    found = ours(name, weights, inputs)

    tokenize = transformers.AutoTokenizer.from_pretrained(weights)
    options = {"padding": "max_length", "truncation": True, "max_length": LENGTH}
    singles, pairs = tokenize(TEXTS, **options), tokenize(TEXTS, PAIRS, **options)
    batch = {key: torch.tensor(singles[key] + pairs[key]) for key in singles}
    real = batch["attention_mask"]
    assert real.sum(1).min() < LENGTH == real.sum(1).max()  # one is padded, and one is cut
    np.testing.assert_array_equal(inputs[..., 0], batch["input_ids"])
    np.testing.assert_array_equal(inputs[..., 2] != PADDING, real)

    network = transformers.AutoModel.from_pretrained(weights).eval()
    with torch.no_grad():
        states = network(**batch, output_hidden_states=True).hidden_states
    means = [(states[d] * real[..., None]).sum(1) / real.sum(1, keepdim=True) for d in depths]
    assert_parity(found, [*means, states[-1][:, 0]])
