"""Every kind of encoder, shrunk and with random weights, against timm's own forward pass."""

import argparse
import http.server
import json
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torch.nn import functional

import napari_wsitx as wsitx
from hub_settings import use_hub
from napari_wsitx import presets
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.encoder_source import build, config_for
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.presets import Design

pytestmark = pytest.mark.usefixtures("uncached_inference")
SMALL = {"embed_dim": 96, "depth": 3, "num_heads": 1}
STAIN_STATISTICS = {"image_mean": [0.7, 0.6, 0.7], "image_std": [0.2, 0.25, 0.1]}
TILES = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8)


def random_network(design):
    torch.manual_seed(0)
    network = build(design).eval()
    for name, each in network.named_parameters():  # LayerScale and the tokens start too small to matter
        if name.endswith(("gamma", "token", "bias")):
            each.data.normal_(std=0.3)
    return network


def encoder_for(name, size=224):
    return load_encoder(Runtime.choose("cpu", "float32", str(name)), size)


def inputs(design):
    return torch.tensor((TILES / 255 - design.mean) / design.std).float().permute(0, 3, 1, 2)


def assert_embeds_as(encoder, expected):
    found = encoder.encode(TILES)[:, : encoder.texture_start]
    np.testing.assert_allclose(found, expected.detach(), atol=5e-3, rtol=2e-3)


@pytest.mark.parametrize("name", presets.PRESETS)
def test_each_preset_matches_timm_and_can_be_explained(name, tmp_path, monkeypatch):
    repository, design = presets.PRESETS[name]
    design = replace(design, arguments=design.arguments | {"embed_dim": 96, "depth": 3, "num_heads": 3})
    monkeypatch.setitem(presets.PRESETS, name, (repository, design))
    monkeypatch.setenv("WSITX_WEIGHTS", str(tmp_path))
    network = random_network(design)
    (tmp_path / repository).mkdir(parents=True)
    torch.save(network.state_dict(), tmp_path / repository / "pytorch_model.bin")
    tokens, encoder = network.forward_features(inputs(design)), encoder_for(name.upper())
    patch_mean = [tokens[:, network.num_prefix_tokens :].mean(1)] * (name == "virchow2")
    assert_embeds_as(encoder, torch.cat([tokens[:, 0], *patch_mean], 1))
    attention = encoder.encode(TILES)[:, encoder.feature_count :]
    np.testing.assert_allclose(attention, wsitx.attention(network, inputs(design)).flatten(1), atol=1e-4)
    for method in ("libra", "generic"):
        # A random network's evidence may all speak against a feature, and then it speaks for the opposite.
        scores = (lambda features: features[:, 5]), (lambda features: -features[:, 5])
        assert sum(encoder.explainer(score, method)(TILES) for score in scores).std() > 0
    if "init_values" in design.arguments:
        with pytest.raises(wsitx.WsitxError, match="lrp has no rule"):
            encoder.explainer(lambda features: features[:, 5], "lrp")(TILES)


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_small_patch8_224", {}),
        ("vit_giant_patch14_reg4_dinov2", {"img_size": 224}),
        ("vit_base_patch32_clip_224", {}),
    ],
)
def test_a_training_checkpoint_is_told_from_its_weights(architecture, arguments, tmp_path):
    design = Design(architecture, SMALL | arguments)
    network = random_network(design)
    teacher = {f"module.backbone.{key}": each for key, each in network.state_dict().items()}
    teacher["module.head.last_layer.weight_g"] = torch.ones(3)
    torch.save({"teacher": teacher, "student": {}, "args": argparse.Namespace(arch="vit")}, tmp_path / "checkpoint.pth")
    assert_embeds_as(encoder_for(tmp_path / "checkpoint.pth"), network(inputs(design)))


@pytest.mark.parametrize("architecture", ["vit_base_patch16_siglip_224", "vit_small_patch16_dinov3"])
def test_other_builds_give_features_and_say_what_they_lack(architecture, tmp_path):
    design = Design(architecture, SMALL | {"img_size": 224})
    save_file((network := random_network(design)).state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(config_for(design))
    assert_embeds_as(encoder := encoder_for(tmp_path), network(inputs(design)))
    with pytest.raises(wsitx.WsitxError, match="Relevancy does not apply"):
        encoder.explainer(lambda features: features[:, 0], "libra")


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"teacher": Payload()}, tmp_path / "a.pth")
    with pytest.raises(wsitx.WsitxError, match="could run code"):
        encoder_for(tmp_path / "a.pth")
    (tmp_path / "a.pth").rename(tmp_path / "pytorch_model.bin")
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": {"checkpoint_path": str(tmp_path / "pytorch_model.bin")},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(wsitx.WsitxError, match="describes neither"):
        encoder_for(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_wrong_names_and_weights_are_explained(tmp_path):
    save_file(timm.create_model("vit_tiny_patch16_224", depth=1).state_dict(), file := tmp_path / "a.safetensors")
    causes = {
        "resnet18": "not a vision transformer",
        "unii": "no encoder 'unii'",
        f"vit_small_patch16_224@{file}": "does not hold",
    }
    for name, cause in causes.items():
        with pytest.raises(wsitx.WsitxError, match=cause):
            encoder_for(name)


def create_transformers_weights(width=32, depth=2, grid=4):
    """Return random weights under the names of transformers' ViTModel, for patches of 16 px."""
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + grid**2, width),
        "embeddings.patch_embeddings.projection.weight": (width, 3, 16, 16),
        "layernorm.weight": (width,),
    }
    for layer in (f"encoder.layer.{index}" for index in range(depth)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            shapes[f"{layer}.attention.{name}.weight"] = (width, width)
        shapes[f"{layer}.intermediate.dense.weight"] = (3 * width, width)
        shapes[f"{layer}.output.dense.weight"] = (width, 3 * width)
        shapes[f"{layer}.layernorm_before.weight"] = shapes[f"{layer}.layernorm_after.weight"] = (width,)
    shapes |= {key.replace("weight", "bias"): shape[:1] for key, shape in shapes.items() if key.endswith("weight")}
    generator = torch.Generator().manual_seed(0)
    weights = {key: torch.randn(shape, generator=generator) * 0.3 for key, shape in shapes.items()}
    weights["embeddings.patch_embeddings.projection.weight"] /= 30  # or the positions would be negligible
    return weights


def run_transformers_vit(weights, images, eps=1e-12, activation=functional.gelu, head_count=2):
    """Return the class token, as transformers' ViTModel computes it with `interpolate_pos_encoding`."""

    def project(name, tokens):
        return functional.linear(tokens, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def normalize(name, tokens):
        return functional.layer_norm(tokens, tokens.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], eps)

    stem = "embeddings.patch_embeddings.projection"
    patches = functional.conv2d(images, weights[f"{stem}.weight"], weights[f"{stem}.bias"], stride=16)
    positions = weights["embeddings.position_embeddings"]
    patch_positions = positions[:, 1:].mT.unflatten(2, (4, 4))
    patches = patches + functional.interpolate(patch_positions, patches.shape[2:], mode="bicubic")
    class_token = (weights["embeddings.cls_token"] + positions[:, :1]).expand(len(images), -1, -1)
    tokens = torch.cat([class_token, patches.flatten(2).mT], 1)
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        normalized = normalize(f"{layer}.layernorm_before", tokens)
        queries, keys, values = (
            project(f"{layer}.attention.attention.{name}", normalized).unflatten(2, (head_count, -1)).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        attended = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = tokens + project(f"{layer}.attention.output.dense", attended)
        hidden = activation(project(f"{layer}.intermediate.dense", normalize(f"{layer}.layernorm_after", tokens)))
        tokens = tokens + project(f"{layer}.output.dense", hidden)
    return normalize("layernorm", tokens)[:, 0]


def write_transformers_encoder(directory, config, preprocessor_config):
    directory.mkdir(parents=True, exist_ok=True)
    save_file(create_transformers_weights(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"model_type": "vit", "num_attention_heads": 2} | config))
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessor_config))
    return directory


@pytest.mark.parametrize(
    ("preprocessor_config", "preprocess"),
    [
        (STAIN_STATISTICS, lambda pixels: (pixels / 255 - (0.7, 0.6, 0.7)) / (0.2, 0.25, 0.1)),
        ({"size": 224}, lambda pixels: pixels / 127.5 - 1),
        ({"do_normalize": False, "image_mean": 0.5}, lambda pixels: pixels / 255),
        ({"do_rescale": False, "image_mean": 180, "image_std": 50}, lambda pixels: (pixels - 180.0) / 50),
        ({"rescale_factor": 0.01, "image_mean": 1, "image_std": 2}, lambda pixels: (pixels / 100 - 1) / 2),
    ],
)
def test_a_transformers_encoder_uses_its_published_preprocessing(
    tmp_path, monkeypatch, preprocessor_config, preprocess
):
    directory = write_transformers_encoder(tmp_path / "lab" / "encoder", {}, preprocessor_config)
    monkeypatch.setenv("WSITX_WEIGHTS", str(tmp_path))
    images = torch.tensor(preprocess(TILES)).float().permute(0, 3, 1, 2)
    expected = run_transformers_vit(create_transformers_weights(), images)
    assert_embeds_as(encoder_for(directory), expected)
    assert_embeds_as(encoder_for("lab/encoder"), expected)


def test_a_transformers_encoder_uses_its_epsilon_and_activation_also_once_saved_again(tmp_path):
    config = {"layer_norm_eps": 0.1, "hidden_act": "quick_gelu"}
    encoder = encoder_for(write_transformers_encoder(tmp_path / "published", config, {}))
    images = torch.tensor(TILES / 127.5 - 1).float().permute(0, 3, 1, 2)
    expected = run_transformers_vit(create_transformers_weights(), images, 0.1, lambda x: x * (1.702 * x).sigmoid())
    assert_embeds_as(encoder, expected)
    shutil.copy(tmp_path / "published" / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(config_for(encoder.design))
    assert_embeds_as(encoder_for(tmp_path), expected)


@pytest.mark.parametrize(
    ("config", "preprocessor_config", "cause"),
    [
        ({"hidden_act": "laplace"}, {}, r"config\.json .*hidden_act .* got 'laplace'"),
        ({}, {"image_std": 0}, r"preprocessor_config\.json .*std positive"),
        ({}, {"image_mean": [0.5, 0.5]}, r"image statistics in .*preprocessor_config\.json"),
    ],
)
def test_unusable_published_settings_are_refused(tmp_path, config, preprocessor_config, cause):
    with pytest.raises(wsitx.WsitxError, match=cause):
        encoder_for(write_transformers_encoder(tmp_path, config, preprocessor_config))


def test_a_classifier_keeps_the_settings_in_its_card(tile_folder, tmp_path):
    """A card with ImageNet's statistics and no `arguments` stands for timm's defaults, whatever is published."""
    timm_defaults = {"model_type": "dinov2_with_registers", "layer_norm_eps": 1e-6}
    imagenet_statistics = {"image_mean": presets.IMAGENET_MEAN, "image_std": presets.IMAGENET_STD}
    directory = write_transformers_encoder(tmp_path / "encoder", timm_defaults, imagenet_statistics)
    wsitx.train_classifier(tile_folder, tmp_path / "model", encoder=directory, tile_size=32, precision="float32")
    expected = wsitx.predict(tmp_path / "model", tile_folder, tmp_path / "before.csv", precision="float32")

    card = json.loads((tmp_path / "model" / "card.json").read_text())
    assert card["preprocessing"].pop("arguments") == {}
    (tmp_path / "model" / "card.json").write_text(json.dumps(card))
    write_transformers_encoder(directory, {"layer_norm_eps": 0.1, "hidden_act": "relu"}, STAIN_STATISTICS)
    actual = wsitx.predict(
        tmp_path / "model", tile_folder, tmp_path / "after.csv", precision="float32", project=tmp_path / "no-cache"
    )
    assert actual.read_text() == expected.read_text()


@pytest.mark.parametrize("omitted_arguments", [{}, {"init_values": 1e-5, "reg_tokens": 4}])
def test_a_timm_config_may_have_num_classes_and_omit_what_its_weights_imply(tmp_path, omitted_arguments):
    model_arguments = SMALL | {"img_size": 224, "num_classes": 0, "mlp_ratio": 5.3375, "global_pool": ""}
    torch.manual_seed(0)
    network = timm.create_model(
        "vit_huge_patch14_224", mlp_layer=SwiGLUPacked, act_layer=torch.nn.SiLU, **model_arguments | omitted_arguments
    )
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "vit_huge_patch14_224", "model_args": model_arguments}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_embeds_as(encoder_for(tmp_path), network.eval()(inputs(Design("imagenet")))[:, 0])


def test_gated_access_is_explained(cli, two_tissues, tmp_path, monkeypatch):
    class Gate(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Gate) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        with use_hub(monkeypatch, f"http://127.0.0.1:{hub.server_port}", tmp_path / "hub"):
            message = cli("analyze", two_tissues, "--out", "out", "--encoder", "uni", fails=True)
        hub.shutdown()
    assert "MahmoodLab/uni is gated" in message and "hf auth login" in message
