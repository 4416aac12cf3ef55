import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rdbench_jax.errors import UserError
from rdbench_jax.models import BACKBONES, build_model, load_backbone, monitored_layers
from rdbench_jax.models.checkpoint import local_digest, weights_digest
from rdbench_jax.models.vit import Dinov2, ViT
from tests.fake_models import shard

KEY = jax.random.key(0)
QUERY = "encoder.layer.0.attention.self.query.weight"


def load(weights, name="bert"):
    model = build_model(name, 2, weights=str(weights))
    inputs = np.zeros((1, 4, 3), np.int32) if "bert" in name else np.zeros((1, 32, 32, 3))
    return load_backbone(model, str(weights), jax.eval_shape(model.init, KEY, inputs))


def same_backbone(first, second):
    jax.tree.map(np.testing.assert_array_equal, *(v["params"]["backbone"] for v in (first, second)))


def rewrite(folder, change):
    path = f"{folder}/model.safetensors"
    save_file({k: v for k, v in change(load_file(path)).items() if v is not None}, path)


@pytest.fixture
def offline_hub(monkeypatch, tmp_path):
    """An empty cache, and a client that makes no request."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


def test_a_file_loads_like_its_folder_and_leaves_the_head(tiny_bert):
    expected = load(tiny_bert)
    renamed = Path(tiny_bert, "model.safetensors").rename(Path(tiny_bert, "mine.safetensors"))
    same_backbone(load(renamed), expected)
    kernel = expected["params"]["backbone"]["layer1"]["query_kernel"]
    np.testing.assert_array_equal(kernel, load_file(renamed)[QUERY].T)
    assert isinstance(expected["params"]["head"]["kernel"], jax.ShapeDtypeStruct)


def test_shards_load_like_one_file_and_each_of_them_counts(tiny_bert):
    expected = load(tiny_bert)
    shard(tiny_bert)
    same_backbone(load(tiny_bert), expected)
    local, whole = local_digest(tiny_bert), weights_digest(tiny_bert)
    last = Path(tiny_bert, "model-00002-of-00002.safetensors")
    save_file({name: x + 1 for name, x in load_file(last).items()}, last)
    assert local_digest(tiny_bert) != local
    assert weights_digest(tiny_bert) != whole
    last.unlink()
    with pytest.raises(UserError, match=f"has no {last.name}"):
        load(tiny_bert)


def test_prefixes_old_names_and_known_heads_are_accepted(tiny_bert):
    def as_released(tensors):
        renamed = {
            "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for name, x in tensors.items()
        }
        spare = ("cls.predictions.bias", "bert.pooler.dense.bias", "bert.embeddings.position_ids")
        return renamed | dict.fromkeys(spare, np.arange(3))

    expected = load(tiny_bert)
    rewrite(tiny_bert, as_released)
    same_backbone(load(tiny_bert), expected)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_half_precision_files_load_as_float32(tiny_bert, dtype):
    expected = jax.tree.leaves(load(tiny_bert)["params"]["backbone"])
    rewrite(tiny_bert, lambda tensors: {name: x.astype(dtype) for name, x in tensors.items()})
    found = jax.tree.leaves(load(tiny_bert)["params"]["backbone"])
    for ours, full in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, full.astype(dtype).astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({QUERY: None}, f"1 missing .'{QUERY}"),
        ({"encoder.layer.2.output.dense.bias": np.ones(16)}, "1 left over .'encoder.layer.2"),
        ({f"bert.{QUERY}": np.ones((16, 16))}, "1 left over"),
        ({QUERY: np.ones((16, 8))}, rf"1 of another shape .'{QUERY} \[16, 8\]"),
        ({QUERY: np.full((16, 16), np.nan)}, "1 not finite floats"),
        ({QUERY: np.ones((16, 16), np.int8)}, "1 not finite floats"),
    ],
)
def test_tensors_that_dont_fit_are_named(tiny_bert, changes, message):
    rewrite(tiny_bert, lambda tensors: tensors | changes)
    with pytest.raises(UserError, match=message):
        load(tiny_bert)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18", r"100 missing.*37 left over.*timm/resnet18"),
        ("distilbert", "Use model=bert"),
        ("cnn", "no pretrained form"),
    ],
)
def test_weights_of_another_model_are_refused(tiny_bert, name, message):
    with pytest.raises(UserError, match=message) as refusal:
        load(tiny_bert, name)
    assert len(str(refusal.value)) < 900


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "roberta"}, "'roberta'"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"is_decoder": True}, "is_decoder=True"),
        ({"hidden_size": "16"}, "whole hidden_size"),
        ({"num_attention_heads": 3}, "must divide"),
        ({"num_hidden_layers": 1}, "16 left over"),
    ],
)
def test_a_config_of_another_network_is_refused(tiny_bert, changes, message):
    path = Path(tiny_bert, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        load(tiny_bert)


@pytest.mark.parametrize(
    ("name", "message"),
    [("model.safetensors", "can't be read as safetensors"), ("config.json", "isn't a JSON")],
)
def test_a_truncated_or_missing_file_is_named(tiny_bert, name, message):
    path = Path(tiny_bert, name)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match=f"{name} {message}"):
        load(tiny_bert)
    path.unlink()
    with pytest.raises(UserError, match=f"has no {name}"):
        load(tiny_bert)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "resnet18.PTH"])
def test_pickles_are_refused(tmp_path, name):
    (tmp_path / name).touch()
    for weights in (tmp_path, tmp_path / name):
        with pytest.raises(UserError, match=f"{name} is a pickle"):
            load(weights, "resnet18")


@pytest.mark.parametrize("weights", ["/no/such", "./none", "none.safetensors", "gs://a/b", "a/b/c"])
def test_a_missing_path_isnt_looked_for_on_the_hub(offline_hub, weights):
    with pytest.raises(UserError, match="doesn't exist"):
        load(weights)


def test_without_a_network_the_message_says_how_to_supply_the_files(offline_hub):
    with pytest.raises(UserError, match=r"(?s)hf download timm/resnet18.a1_in1k .*weights=DIR"):
        load("timm/resnet18.a1_in1k", "resnet18")


def test_a_cached_model_needs_no_network(offline_hub, tiny_bert):
    model, revision = offline_hub / "models--someone--tiny", "0" * 40
    shutil.copytree(tiny_bert, model / "snapshots" / revision)
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text(revision)
    # Whether it has a pooling of its own is unknown, until the client has noted that it has none.
    with pytest.raises(UserError, match=r"Set backbone\.pooling"):
        load("someone/tiny")
    (model / ".no_exist" / revision / "1_Pooling").mkdir(parents=True)
    (model / ".no_exist" / revision / "1_Pooling/config.json").touch()
    same_backbone(load("someone/tiny"), load(tiny_bert))


def test_a_text_model_needs_weights_but_its_monitored_layers_dont(offline_hub):
    assert len(monitored_layers("bert")) == 4
    with pytest.raises(UserError, match=r"Set backbone\.weights"):
        build_model("bert", 2)


@pytest.mark.parametrize(
    ("stored", "plain"),
    [
        ("resnet.embedder.embedder.convolution.weight", "conv1.weight"),
        ("encoder.stages.0.layers.0.layer.0.convolution.weight", "layer1.0.conv1.weight"),
        ("encoder.stages.2.layers.5.layer.2.normalization.bias", "layer3.5.bn3.bias"),
        ("encoder.stages.1.layers.0.shortcut.normalization.bias", "layer2.0.downsample.1.bias"),
        ("layer1.0.conv1.weight", "layer1.0.conv1.weight"),
    ],
)
def test_a_resnet_knows_transformers_names(stored, plain):
    assert BACKBONES["resnet50"].plain_name(stored) == plain


@pytest.mark.parametrize(
    ("kind", "stored", "plain"),
    [
        (
            "vit",
            "vit.layers.3.attention.q_proj.bias",
            "encoder.layer.3.attention.attention.query.bias",
        ),
        ("vit", "layers.0.mlp.fc2.weight", "encoder.layer.0.output.dense.weight"),
        (
            "dinov2",
            "encoder.layer.1.attention.o_proj.bias",
            "encoder.layer.1.attention.output.dense.bias",
        ),
        ("dinov2", "encoder.layer.1.mlp.fc1.bias", "encoder.layer.1.mlp.fc1.bias"),
    ],
)
def test_a_vit_knows_the_names_of_transformers_5(kind, stored, plain):
    assert {"vit": ViT, "dinov2": Dinov2}[kind].plain_name(stored) == plain


def test_a_resnet_of_transformers_that_strides_elsewhere_is_refused(tmp_path):
    save_file({"embedder.embedder.convolution.weight": np.ones(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"downsample_in_bottleneck": true}')
    with pytest.raises(UserError, match="downsample_in_bottleneck=True"):
        load(tmp_path, "resnet18")
