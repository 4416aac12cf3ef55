import hashlib
import json
from pathlib import Path

import huggingface_hub.constants
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file, save_file

from rdbench_jax.diagnostics import capture_layers
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.models import BACKBONES, build_model, load_backbone, monitored_layers, trainable
from rdbench_jax.models.checkpoint import local_digest
from rdbench_jax.models.positions import resize_positions

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(2, 8, 12, 3)).astype(np.float32)
IMAGENET, CENTRED = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.5,) * 3, (0.5,) * 3)
statistics = BACKBONES["vit"].pixel_statistics


def write_vit(folder, kind="dinov2", depth=2):
    """A random checkpoint for 16 px. Its names are ours; test_parity.py has transformers' own."""
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": depth, "image_size": 16, "patch_size": 4}
    config = {"model_type": kind, **({"vision_config": sizes} if kind == "siglip" else sizes)}
    (folder / "config.json").write_text(json.dumps(config))
    model, rng, tensors = build_model("vit", 2, weights=str(folder)), np.random.default_rng(0), {}
    shapes = jax.eval_shape(model.init, KEY, IMAGES)["params"]["backbone"]
    for path, leaf in flatten_dict(shapes).items():
        shape = leaf.shape
        if path[-1].endswith("kernel"):
            shape = shape[::-1]
        tensors[model.backbone.torch_name(path)] = rng.normal(0, 0.5, shape).astype(np.float32)
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


def amend(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def load(weights, **options):
    model = build_model("vit", 2, weights=weights, **options)
    shapes = jax.eval_shape(model.init, KEY, IMAGES)
    ones = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), shapes)
    return model, load_backbone(model, weights, ones)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "width"), [("dinov2", 16), ("vit", 8), ("siglip", 8)])
def test_each_kind_loads_and_bfloat16_stays_near_float32(kind, width, tmp_path):
    weights = write_vit(tmp_path, kind, depth=1)
    (model, variables), (half, _) = load(weights), load(weights, dtype="bfloat16")
    full, rough = jax.jit(lambda v: [m.apply(v, IMAGES).features for m in (model, half)])(variables)
    assert full.shape == (2, width)
    assert 0 < np.abs(full - rough).max() < 0.05 * np.abs(full).max()
    assert jax.eval_shape(model.apply, variables, np.ones((1, 20, 20, 3))).logits.shape == (1, 2)


@pytest.mark.parametrize(("depth", "after"), [(1, (0, 0, 0)), (3, (0, 1, 2))])
def test_the_monitored_layers_go_by_share_of_the_depth(depth, after, tmp_path):
    model, variables = load(write_vit(tmp_path, depth=depth))
    shares = monitored_layers("vit")[:3]
    named = [f"backbone/{model.backbone.layer_names[count]}" for count in after]
    found = jax.jit(lambda v: capture_layers(model, v, (*shares, *named), IMAGES)[1])(variables)
    for share, name in zip(shares, named, strict=True):
        np.testing.assert_array_equal(found[share], found[name])


@pytest.mark.parametrize(("frozen", "learning"), [(2, {"pooling"}), (3, set())])
def test_frozen_layers_get_no_gradient(frozen, learning, tmp_path):
    model, variables = load(write_vit(tmp_path, "siglip", depth=1), frozen=frozen)
    slopes = jax.jit(jax.grad(lambda v: model.apply(v, IMAGES, True).logits.sum()))(variables)
    for tree in (jax.device_get(slopes["params"]), trainable(model, variables["params"])):
        leaves = flatten_dict(tree["backbone"])
        assert {path[0] for path, leaf in leaves.items() if np.any(leaf)} == learning


@pytest.mark.parametrize(("side", "patch"), [(28, 4), (96, 8), (224, 16)])
def test_without_weights_the_patch_grows_with_the_image(side, patch):
    shapes = jax.eval_shape(build_model("vit", 2).init, KEY, np.ones((1, side, side, 3)))
    assert shapes["params"]["backbone"]["embeddings"]["kernel"].shape == (patch, patch, 3, 192)


def test_positions_follow_pytorchs_cubic_and_repeat_the_edge():
    # Halfway between samples, that cubic gives four neighbours -3, 19, 19 and -3 thirty-seconds.
    halve = np.array([[16, 19, -3, 0], [0, -3, 19, 16]]) / 32
    table = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    found = resize_positions(table.reshape(16, 1), 2, 4)
    np.testing.assert_allclose(found.reshape(2, 4), halve @ table, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 8, 10, 3), "multiple of 4, such as 8 or 12"), ((1, 8, 8, 1), r"\[N, H, W, 3\]")],
)
def test_images_that_dont_fit_are_refused(shape, message, tmp_path):
    model = build_model("vit", 2, weights=write_vit(tmp_path))
    with pytest.raises(UserError, match=message):
        jax.eval_shape(model.init, KEY, np.ones(shape))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "dinov2_with_registers"}, "'dinov2_with_registers'"),
        ({"model_type": "siglip", "vision_config": {"vision_use_head": False}}, "vision_use_head"),
        ({"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ({"hidden_act": "quick_gelu"}, "hidden_act='quick_gelu'"),
        ({"image_size": [16, 32]}, "only squares"),
        ({"hidden_size": "8"}, "whole hidden_size"),
        ({"layer_norm_eps": None}, "positive number as layer_norm_eps"),
        ({"num_attention_heads": 3}, "must divide"),
        ({"num_hidden_layers": 1}, "18 left over"),
    ],
)
def test_a_config_of_another_network_is_refused(changes, message, tmp_path):
    weights = write_vit(tmp_path)
    amend(tmp_path / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        load(weights)


def test_a_model_built_for_other_weights_is_refused_though_the_shapes_fit(tmp_path):
    model, variables = load(write_vit(tmp_path))
    amend(tmp_path / "config.json", num_attention_heads=4)
    with pytest.raises(UserError, match="same weights to build_model"):
        load_backbone(model, str(tmp_path), variables)


@pytest.mark.parametrize(
    ("kind", "usual"), [("dinov2", IMAGENET), ("vit", CENTRED), ("siglip", CENTRED)]
)
def test_without_a_preprocessor_the_kinds_usual_pixels_are_announced(kind, usual, tmp_path, caplog):
    assert statistics(write_vit(tmp_path, kind, depth=1)) == usual
    assert "has no preprocessor_config.json" in caplog.text


def test_pixels_are_normalised_as_the_checkpoint_says(tmp_path):
    assert statistics("") == BACKBONES["resnet18"].pixel_statistics("timm/any") == IMAGENET
    weights, path = write_vit(tmp_path, "vit"), tmp_path / "preprocessor_config.json"
    amend(path, image_mean=IMAGENET[0], image_std=IMAGENET[1], rescale_factor=1 / 255)
    assert statistics(weights) == IMAGENET
    amend(path, image_mean=127.5, image_std=127.5, do_rescale=False)
    assert statistics(weights) == CENTRED
    amend(path, do_rescale=True, do_normalize=False)
    assert statistics(weights) == ((0, 0, 0), (1, 1, 1))
    for std, message in [([1, 0, 1], "positive image_std"), ([1, 1], "three numbers")]:
        amend(path, do_normalize=True, image_std=std)
        with pytest.raises(UserError, match=message):
            statistics(weights)


def test_pixels_arent_guessed_when_the_hub_cant_be_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    model, revision = tmp_path / "models--someone--tiny", "0" * 40
    for folder in (model / "snapshots" / revision, model / "refs"):
        folder.mkdir(parents=True)
    (model / "refs" / "main").write_text(revision)
    write_vit(model / "snapshots" / revision)
    with pytest.raises(MissingData, match=r"preprocessor_config\.json of someone/tiny"):
        statistics("someone/tiny")


def test_a_vits_digest_covers_the_files_that_it_reads(tmp_path):
    weights = write_vit(tmp_path)
    digests = [local_digest(weights)]
    for name in ("config.json", "preprocessor_config.json", "tokenizer.json"):
        amend(tmp_path / name, changed=True)
        digests.append(local_digest(weights))
    assert len(set(digests[:3])) == 3
    assert digests[2] == digests[3] == local_digest(f"{weights}/model.safetensors")


def test_other_digests_cover_what_they_always_have(tiny_bert, tmp_path):
    def digest(*files):
        parts = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
        return hashlib.sha256(parts).hexdigest()[:16]

    names = ("model.safetensors", "config.json", "tokenizer.json")
    assert local_digest(tiny_bert) == digest(*(Path(tiny_bert, name) for name in names))
    resnet = Path(write_vit(tmp_path), "resnet.safetensors")
    save_file({"conv1.weight": np.ones(1)}, resnet)
    assert local_digest(str(resnet)) == digest(resnet)


def test_siglips_text_tower_is_passed_over(tmp_path):
    weights, path = write_vit(tmp_path, "siglip", depth=1), tmp_path / "model.safetensors"
    expected = load(weights)[1]
    tensors = load_file(path)
    towers = {f"vision_model.{name}": x for name, x in tensors.items()}
    towers |= {f"text_model.{name}": -x for name, x in tensors.items()}
    save_file(towers | {"logit_scale": np.ones(1), "logit_bias": np.ones(1)}, path)
    jax.tree.map(np.testing.assert_array_equal, load(weights)[1], expected)
