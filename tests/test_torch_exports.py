"""PyTorch loads the exports that are meant for it, and gives the same logits."""

import json

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

from rdbench_jax.configuration import load_config
from rdbench_jax.experiment import run_experiment
from rdbench_jax.trained import load_model
from tests.models.test_parity import original, renamed_for_transformers

pytestmark = pytest.mark.slow

SIDE = 32
QUICK = {
    "train.steps": 4,
    "train.batch_size": 8,
    "train.eval_batch_size": 8,
    "stress.enabled": False,
    "monitor.layers": "",
}
RESNET18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
VIT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
PIXELS = np.random.default_rng(0).integers(0, 256, (48, SIDE, SIDE, 3), np.uint8)


@pytest.fixture
def torch():
    torch = original("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def tuned(folder, options, weights, **fields):
    """Trains on noise, and exports to tuned/model.safetensors."""
    for number, pixels in enumerate(PIXELS):
        path = folder / "photos" / "abc"[number % 3] / "xz"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    fields = {name.replace("__", "."): value for name, value in fields.items()}
    fields |= {"data.path": str(folder / "photos"), "data.image_size": SIDE}
    config = load_config(f"custom:{options}", QUICK | fields | {"backbone.weights": str(weights)})
    run_experiment(config, folder / "run")
    model = load_model(folder / "run")
    model.export(folder / "tuned/model.safetensors", "torch")
    return model


def prepared(folder):
    """By what the export says of its inputs."""
    with safe_open(folder / "tuned/model.safetensors", "np") as file:
        inputs = json.loads(file.metadata()["inputs"])
    return ((PIXELS[:8] / 255 - inputs["mean"]) / inputs["std"]).astype(np.float32)


def assert_same_logits(torch, network, model, folder):
    images = prepared(folder)
    head = model.variables["params"]["head"]
    ours = model.features(PIXELS[:8]) @ head["kernel"] + head["bias"]
    theirs = network(torch.tensor(images).permute(0, 3, 1, 2))
    theirs = getattr(theirs, "logits", theirs)
    print(f"Largest difference: {np.abs(ours - theirs.numpy()).max():.1e}")
    np.testing.assert_allclose(theirs, ours, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(theirs.softmax(1), model.probabilities(PIXELS[:8]), atol=1e-4)
    assert np.ptp(ours, axis=0).max() > 5e-3


def changed(folder, weights):
    """Of the tensors that both files have under one name: whether training changed each."""
    before, after = (load_file(f / "model.safetensors") for f in (weights, folder / "tuned"))
    return {name: not np.array_equal(before[name], after[name]) for name in before.keys() & after}


def test_nn_linear_loads_a_head_on_features(torch, tmp_path):
    from safetensors.torch import load_file

    rng = np.random.default_rng(0)
    labels, attributes = rng.integers(3, size=300), rng.integers(2, size=300)
    features = rng.normal(5 + np.c_[labels, attributes] @ rng.normal(size=(2, 16)), 2)
    np.savez(tmp_path / "f.npz", features=features, labels=labels, attributes=attributes)
    fields = QUICK | {"data.path": str(tmp_path / "f.npz")}
    run_experiment(load_config("custom:method=erm+bfr+erase", fields), tmp_path / "run")
    model, layer = load_model(tmp_path / "run"), torch.nn.Linear(16, 3)
    model.export(tmp_path / "head.safetensors", "linear")
    layer.load_state_dict(load_file(tmp_path / "head.safetensors"))
    found = layer(torch.tensor(features).float()).softmax(1)
    np.testing.assert_allclose(found, model.probabilities(features), atol=1e-5)


def test_a_tuned_resnet_keeps_timms_names(torch, tmp_path):
    from huggingface_hub import hf_hub_download

    transformers, weights = original("transformers"), "timm/resnet18.a1_in1k"
    model = tuned(tmp_path, "scale=small", weights)
    tensors = load_file(tmp_path / "tuned/model.safetensors")
    before = load_file(hf_hub_download(weights, "model.safetensors"))
    assert tensors.keys() == before.keys()
    assert not np.array_equal(tensors["layer4.1.conv2.weight"], before["layer4.1.conv2.weight"])

    def renamed(name):
        is_head = name.startswith("fc.")
        return f"classifier.1{name[2:]}" if is_head else f"resnet.{renamed_for_transformers(name)}"

    config = transformers.ResNetConfig(**RESNET18, num_labels=3)
    network = transformers.ResNetForImageClassification(config).eval()
    network.load_state_dict({renamed(name): torch.tensor(t) for name, t in tensors.items()})
    assert_same_logits(torch, network, model, tmp_path)


@pytest.mark.parametrize(
    ("architecture", "options", "fields"),
    [
        ("ResNetForImageClassification", "scale=frozen,method=erm+erase", {"adapter__units": 0}),
        ("ViTForImageClassification", "scale=small,model=vit", {"backbone__frozen": 0}),
        ("Dinov2Model", "scale=small,model=vit,method=erm+erase", {"backbone__frozen": 0}),
        ("SiglipVisionModel", "scale=small,model=vit", {"backbone__frozen": 0}),
    ],
    ids=["frozen resnet", "vit", "dinov2", "siglip"],
)
def test_transformers_loads_its_own_names(torch, tmp_path, architecture, options, fields):
    transformers, weights = original("transformers"), tmp_path / "weights"
    kind, is_resnet = getattr(transformers, architecture), "ResNet" in architecture
    sizes = RESNET18 if is_resnet else VIT | {"image_size": SIDE, "intermediate_size": 40}
    first = kind(kind.config_class(**sizes))
    for parameter in () if is_resnet else first.parameters():
        parameter += 0.3 * torch.randn_like(parameter)  # Fresh biases and norms are all alike.
    first.save_pretrained(weights)
    model = tuned(tmp_path, options, weights, **fields)
    changes = changed(tmp_path, weights)
    assert changes.keys() == load_file(weights / "model.safetensors").keys()
    assert is_resnet or np.mean([*changes.values()]) > 0.8

    transformers.AutoConfig.from_pretrained(weights, num_labels=3).save_pretrained(
        tmp_path / "tuned"
    )
    is_siglip = "Siglip" in architecture
    loader = kind if is_siglip else transformers.AutoModelForImageClassification
    network, report = loader.from_pretrained(tmp_path / "tuned", output_loading_info=True)
    assert not report["missing_keys"]
    if is_siglip:
        tensors, tower = load_file(tmp_path / "tuned/model.safetensors"), network
        head = [torch.tensor(tensors[f"pooler_classifier.{name}"]) for name in ("weight", "bias")]

        def network(images):
            return torch.nn.functional.linear(tower(images).pooler_output, *head)

    assert_same_logits(torch, network, model, tmp_path)
