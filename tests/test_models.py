import numpy as np
import pytest
import timm
import torch

import napari_wsitx as wsitx
from napari_wsitx.frame import Window
from napari_wsitx.models.batches import Batched
from napari_wsitx.models.encoder import load_encoder
from napari_wsitx.models.heads.flows import RadialFlows
from napari_wsitx.models.heads.postnet import uncertain_cross_entropy
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.transunet import IGNORED, segmentation_loss
from napari_wsitx.presets import DEFAULT_ENCODER

pytestmark = pytest.mark.usefixtures("uncached_inference")
DEVICES = ["cpu", *(["cuda"] * torch.cuda.is_available()), *(["mps"] * torch.backends.mps.is_available())]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [224, 64])
@pytest.mark.parametrize(("precision", "least_cosine"), [("float32", 0.99999), ("auto", 0.995)])
def test_the_tuned_encoder_agrees_with_timm(sample, device, size, precision, least_cosine):
    tiles = np.stack([sample.read(Window(x, 1800, size, size)) for x in range(300, 1700, 200)])
    vit = timm.create_model(DEFAULT_ENCODER, pretrained=True, img_size=size).eval()
    images = torch.tensor((tiles / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(0, 3, 1, 2)
    encoder = load_encoder(Runtime.choose(device, precision), size)
    rows = torch.tensor(encoder.encode(tiles)).float()
    with torch.no_grad():
        assert torch.cosine_similarity(rows[:, :384], vit(images)).min() >= least_cosine
    for found, expected in zip(rows[:, encoder.feature_count :], wsitx.attention(vit, images), strict=True):
        assert np.corrcoef(found, expected.flatten())[0, 1] >= 0.98


def test_a_tiles_encoding_is_independent_of_its_batch(sample):
    """The project's cache and `inference_cache` rely on this."""
    tiles = np.stack([sample.read(Window(x, 1800, 224, 224)) for x in (300, 1000, 1400)])
    encoder = load_encoder(Runtime.choose("cpu"), 224)
    for tile, batched_row in zip(tiles, encoder.encode(tiles).astype(float), strict=True):
        assert np.corrcoef(encoder.encode(tile[None])[0], batched_row)[0, 1] > 0.999


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_shrinks_the_batch(error):
    def small_device(batch):
        if len(batch) > 3:
            raise error
        return batch[:, 0, 0]

    images = np.broadcast_to(np.arange(20, dtype=np.uint8)[:, None, None, None], (20, 64, 64, 3))
    assert Batched(small_device, torch.device("cpu"))(images)[:, 0].tolist() == list(range(20))


def test_no_memory_at_all_says_what_to_do():
    def full_device(batch):
        raise torch.OutOfMemoryError("CUDA")

    with pytest.raises(wsitx.WsitxError, match="--device cpu"):
        Batched(full_device, torch.device("cpu"))(np.zeros((4, 8, 8, 3), np.uint8))


@pytest.mark.parametrize("options", [{"device": "tpu"}, {"device": "cuda:99"}, {"precision": "int3"}])
def test_unknown_devices_and_precisions_are_explained(options):
    with pytest.raises(wsitx.WsitxError, match="Use auto"):
        Runtime.choose(**options)


@torch.no_grad()
def test_each_flow_is_a_density():
    torch.manual_seed(0)
    flows = RadialFlows(classes=3, size=2, layers=4)
    for parameter in flows.parameters():
        parameter.normal_(std=0.4)
    axis = torch.linspace(-12, 12, 601)
    mass = flows(torch.cartesian_prod(axis, axis)).exp().sum(0) * 0.04**2
    torch.testing.assert_close(mass, torch.ones(3), atol=2e-3, rtol=0)


def test_the_uncertain_cross_entropy_is_the_mean_over_the_dirichlet():
    torch.manual_seed(0)
    evidence = torch.tensor([[3.0, 0.5, 8.0]])
    sampled = -torch.distributions.Dirichlet(1 + evidence[0]).sample((200_000,))[:, 0].log().mean()
    assert uncertain_cross_entropy(evidence.log(), torch.tensor([0])).item() == pytest.approx(sampled.item(), abs=0.01)


def test_unlabelled_pixels_get_no_gradient():
    logits = torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    targets = torch.full((1, 4, 4), IGNORED)
    targets[0, 0] = torch.tensor([0, 1, 2, 0])
    segmentation_loss(logits, targets).backward()
    assert logits.grad[..., 0, :].abs().min() > 0 and not logits.grad[..., 1:, :].any()
