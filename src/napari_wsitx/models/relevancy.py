"""Which patches speak for a class: by LibraGrad, or by rolling attention out (Chefer et al. 2021)."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from napari_wsitx.errors import WsitxError
from napari_wsitx.models import lrp
from napari_wsitx.models.batches import in_batches
from napari_wsitx.models.features import Tap, norm_at, normed_tokens, read_taps
from napari_wsitx.models.libra import held_norm, libra
from napari_wsitx.models.onednn import fast_linears
from napari_wsitx.models.trace import BlockTrace, trace
from napari_wsitx.models.vit import check_images, evaluating, patch_grid, require_openable
from napari_wsitx.presets import DEFAULT_METHOD, METHODS


def relevancy(
    vit: VisionTransformer, images: Tensor, target: int | Sequence[int] | Tensor, method: str = DEFAULT_METHOD
) -> Tensor:
    """Relevancy for a class of the ViT's own head, one or one per image: (B, 3, H, W) -> (B, h, w)."""
    check_method(method)
    require_openable(vit, "Relevancy")
    if not isinstance(vit.head, nn.Linear) or vit.global_pool != "token":
        raise WsitxError("Relevancy needs a ViT with a linear head on its class token. Set num_classes.")
    check_images(vit, images)
    chosen = _one_hot(target, len(images), vit.head.out_features).to(images)
    with evaluating(vit):
        return in_batches(partial(_own_head_relevancy, vit, method), images, chosen)


@torch.inference_mode(False)
@torch.enable_grad()
def _own_head_relevancy(vit: VisionTransformer, method: str, images: Tensor, chosen: Tensor) -> Tensor:
    images, chosen = images.clone(), chosen.clone()  # a clone may leave inference mode

    def chosen_logit(tokens: Mapping[int, Tensor]) -> Tensor:
        return (vit.head(held_norm(vit.fc_norm, held_norm(vit.norm, tokens[len(vit.blocks)][:, 0]))) * chosen).sum(1)

    with fast_linears(images):
        if method == "libra":
            return libra(vit, images, [len(vit.blocks)], chosen_logit)[0]
        steps = trace(vit, images)
        features = vit.forward_head(vit.norm(steps[-1].tokens_out), pre_logits=True)
        logits = vit.head(features)
        gradients = torch.autograd.grad((logits * chosen).sum(), [step.attention for step in steps])
        with torch.no_grad():
            start = torch.zeros_like(steps[-1].tokens_out)
            start[:, 0] = lrp.through_linear(vit.head, features, logits, chosen)
            last = Tap(len(steps), "class")
            rolled = _roll_out(vit, steps, gradients, [last], {last.depth: start} if method == "lrp" else None)
    return patch_grid(vit, rolled, images)


@torch.inference_mode(False)
@torch.enable_grad()
def head_relevancy(
    vit: VisionTransformer,
    images: Tensor,
    taps: Sequence[Tap],
    score: Callable[[Tensor], Tensor],
    method: str,
) -> tuple[Tensor, Tensor]:
    """Relevancy for any head, and its scores: `score` turns the features at `taps` into one number per image."""

    def from_tokens(tokens: Mapping[int, Tensor]) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return score(
                read_taps(
                    vit, taps, {depth: held_norm(norm_at(vit, depth), each.float()) for depth, each in tokens.items()}
                )
            )

    if method == "libra":
        return libra(vit, images, {tap.depth for tap in taps}, from_tokens)
    steps = trace(vit, images)
    read = {tap.depth: normed_tokens(vit, tap.depth, steps[tap.depth - 1].tokens_out) for tap in taps}
    with torch.autocast(images.device.type, enabled=False):
        scores = score(read_taps(vit, taps, read))
    gradients = torch.autograd.grad(scores.sum(), [*(step.attention for step in steps), *read.values()])
    with torch.no_grad():
        # The head has no LRP rule, so what it reads starts with input x gradient.
        starts = {depth: read[depth] * gradient for depth, gradient in zip(read, gradients[len(steps) :], strict=True)}
        rolled = _roll_out(vit, steps, gradients[: len(steps)], taps, starts if method == "lrp" else None)
    return patch_grid(vit, rolled, images), scores.detach()


def check_method(method: str) -> None:
    if method not in METHODS:
        raise WsitxError(f"Unknown relevancy method {method!r}. Use {', '.join(METHODS)}.")


def _roll_out(
    vit: VisionTransformer,
    steps: Sequence[BlockTrace],
    gradients: Sequence[Tensor],
    taps: Sequence[Tap],
    lrp_starts: Mapping[int, Tensor] | None,
) -> Tensor:
    """The tapped tokens' rows of (I + M_last) ... (I + M_first), less the identity, which knows no class.

    M is the mean over heads of max(0, gradient x R). R is the attention matrix, or with
    `lrp_starts` (the relevance that enters at each depth) that matrix's relevance.
    """
    tokens = steps[0].tokens_in
    start, spread = tokens.new_zeros(2, len(tokens), 1, tokens.shape[1])
    relevance = torch.zeros_like(tokens)
    for depth in range(len(steps), 0, -1):
        step = steps[depth - 1]
        for tap in taps:
            if tap.depth == depth:
                read = start[..., tap.tokens(vit)]
                read += 1 / read.shape[-1]
        weights = step.attention
        if lrp_starts is not None:
            relevance, weights = lrp.through_block(step, relevance + lrp_starts.get(depth, 0))
        spread = spread + (start + spread) @ (gradients[depth - 1] * weights).clamp(min=0).mean(1).to(start.dtype)
    return spread[:, 0]


def _one_hot(target: int | Sequence[int] | Tensor, images: int, classes: int) -> Tensor:
    indices = torch.as_tensor(target).flatten()
    if indices.is_floating_point() or len(indices) not in (1, images) or indices.min() < 0 or indices.max() >= classes:
        raise WsitxError(f"target must be one class from 0 to {classes - 1}, or one for each of the {images} images.")
    return nn.functional.one_hot(indices.long().expand(images), classes)
