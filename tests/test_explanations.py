import copy

import numpy as np
import pytest
import timm
import torch

import napari_wsitx as wsitx
from napari_wsitx.presets import DEFAULT_ENCODER


@pytest.fixture(scope="module")
def reference(data):
    arrays = dict(np.load(data / "vit_reference.npz"))
    vit = timm.create_model(DEFAULT_ENCODER, pretrained=True).eval()
    vit.head = torch.nn.Linear(384, 8, bias=False)
    vit.head.weight.data = torch.tensor(arrays["head_weight"])
    images = torch.tensor((arrays["tiles"] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).permute(0, 3, 1, 2)
    return vit.double(), images, arrays


@pytest.fixture
def tiny():
    torch.manual_seed(0)
    options = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 3, "num_heads": 3, "num_classes": 4}
    vit = timm.models.VisionTransformer(**options, reg_tokens=2, drop_path_rate=0.5, proj_drop_rate=0.5)
    return vit.double(), torch.randn(2, 3, 32, 32, dtype=torch.float64)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention_matches_the_reference(reference, dtype):
    vit, images, arrays = reference
    found = wsitx.attention(copy.deepcopy(vit).to(dtype), images.to(dtype))
    assert found.dtype == dtype
    assert np.abs(found.numpy() - arrays["attention"]).max() < 1e-4


def test_lrp_matches_the_reference_in_a_batch_as_alone(reference):
    vit, images, arrays = reference
    batch = wsitx.relevancy(vit, images, torch.tensor(arrays["target"]), method="lrp")
    for index, expected in enumerate(arrays["relevancy"]):
        alone = wsitx.relevancy(vit, images[index : index + 1], int(arrays["target"][index]), method="lrp")[0]
        for found in (batch[index], alone):
            assert np.corrcoef(found.flatten(), expected.flatten())[0, 1] >= 0.999


def test_generic_relevancy_is_the_papers_product_over_timms_own_pass(tiny):
    vit, images = tiny
    found = wsitx.relevancy(vit, images, [1, 3], method="generic")
    matrices = []
    for block in vit.eval().blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda module, inputs, output: matrices.append(output))
    logits = vit(images)
    product = torch.eye(19, dtype=torch.float64)
    for matrix, gradient in zip(matrices, torch.autograd.grad(logits[0, 1] + logits[1, 3], matrices), strict=True):
        product = product + (matrix * gradient).clamp(min=0).mean(1) @ product
    torch.testing.assert_close(found, product[:, 0, 3:].reshape(2, 4, 4), rtol=1e-9, atol=0)
    torch.testing.assert_close(wsitx.attention(vit, images), matrices[2][:, :, 0, 3:].reshape(2, 3, 4, 4))


@pytest.mark.parametrize("options", [{}, {"mlp_layer": timm.layers.SwiGLUPacked, "init_values": 0.5}])
def test_libras_shares_add_up_to_timms_logit(options):
    """With no biases and nothing in the class token, all of a logit comes from the patches."""
    torch.manual_seed(0)
    vit = timm.models.VisionTransformer(32, 8, num_classes=4, embed_dim=24, depth=1, num_heads=3, **options).double()
    for name, each in vit.named_parameters():
        each.data.zero_() if name.endswith(("bias", "cls_token", "pos_embed")) else each.data.normal_(std=0.5)
    images = torch.randn(2, 3, 32, 32, dtype=torch.float64)
    torch.testing.assert_close(wsitx.relevancy(vit, images, 2).sum((1, 2)), vit(images)[:, 2])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("method", ["libra", "lrp"])
def test_the_model_is_left_as_it_was_found(tiny, mode, method):
    vit, images = tiny
    vit.blocks[0].eval()
    before = [module.training for module in vit.modules()]
    with mode():
        first, second = (wsitx.relevancy(vit, images * 1, 0, method=method) for _ in range(2))
        wsitx.attention(vit, images)
    assert torch.equal(first, second) and not first.requires_grad
    assert [module.training for module in vit.modules()] == before
    assert all(each.grad is None and each.requires_grad for each in vit.parameters())


@pytest.mark.parametrize("arguments", [(4,), (-1,), ([0, 1, 2],), (0, "gradcam")])
def test_wrong_targets_and_methods_are_explained(tiny, arguments):
    with pytest.raises(wsitx.WsitxError):
        wsitx.relevancy(*tiny, *arguments)
