"""Each fast path against the plain one."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import timm
import torch
import zarr
from PIL import Image
from timm.models.vision_transformer import Block

import forked
import napari_wsitx as wsitx
import synthetic
from napari_wsitx import sample_data
from napari_wsitx.analysis.job import EachTile, TileJob
from napari_wsitx.analysis.views import default_grid
from napari_wsitx.frame import Window
from napari_wsitx.models import precision
from napari_wsitx.models.batches import Batched
from napari_wsitx.models.encoder import Encoder, load_encoder
from napari_wsitx.models.encoder_source import find_encoder
from napari_wsitx.models.onednn import fast_linears
from napari_wsitx.models.runtime import Runtime
from napari_wsitx.models.tuned_block import TunedBlock, attend
from napari_wsitx.presets import DEFAULT_ENCODER
from napari_wsitx.progress import unwatched
from napari_wsitx.project.cache import TileCache
from napari_wsitx.project.trained import load_any_model
from napari_wsitx.slides.grid import TileGrid

pytestmark = pytest.mark.usefixtures("uncached_inference")
needs_int8 = pytest.mark.skipif(not Runtime.choose("cpu").int8, reason="needs an x86 CPU")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@needs_int8
@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_int8_keeps_the_answer_with_and_without_vnni(tmp_path, sample, instructions):
    tiles = np.stack([sample.read(Window(1000, y, 224, 224)) for y in range(500, 2900, 600)])
    np.save(tmp_path / "tiles.npy", tiles)
    program = (
        "import numpy as np; from napari_wsitx.models.encoder import Runtime, load_encoder;"
        "encoder = load_encoder(Runtime.choose('cpu', 'int8'), 224); assert 'int8' in encoder.arithmetic;"
        "np.save('rows.npy', encoder.encode(np.load('tiles.npy')))"
    )
    # oneDNN reads the variable when it first runs, which is after the fork.
    process = forked.run_python("-c", program, cwd=tmp_path, environment={"ONEDNN_MAX_CPU_ISA": instructions})
    assert process.returncode == 0, process.stderr
    exact = load_encoder(Runtime.choose("cpu", "float32"), 224).encode(tiles).astype(float)
    for found, expected in zip(np.load(tmp_path / "rows.npy").astype(float), exact, strict=True):
        assert np.corrcoef(found[:384], expected[:384])[0, 1] > 0.995
        assert np.corrcoef(found[1152:], expected[1152:])[0, 1] > 0.98


def test_an_encoder_that_no_shortcut_suits_runs_in_float32(monkeypatch):
    monkeypatch.setattr(precision, "_LEAST_COSINE", 1.1)
    encoder = Encoder(find_encoder(DEFAULT_ENCODER, None, unwatched), 64, Runtime.choose())
    assert (encoder.arithmetic, encoder.runtime.dtype) == ("float32", torch.float32)


@pytest.mark.parametrize(("tokens", "size"), [(50, 1), (600, 1), (50, 30)])
def test_attention_without_a_maximum_is_still_softmax(tokens, size):
    """At the largest size the exponentials overflow."""
    queries, keys, values = torch.randn(3, 2, 4, tokens, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = (size * queries.double() @ keys.double().mT / 4).softmax(-1) @ values.double()
    assert (attend(size * queries, keys, values) - expected).abs().mean() < 0.02


def test_faster_linear_layers_give_the_same_values_and_gradients():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(24, 40), torch.randn(2, 7, 24, requires_grad=True)
    with fast_linears(inputs):
        found = layer(inputs).square()
    expected = (inputs @ layer.weight.T + layer.bias).square()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (found, expected)))


@torch.no_grad()
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.01)])
def test_the_tuned_segmenter_agrees_with_the_trained_one(trained, sample, dtype, tolerance):
    """bfloat16 runs through oneDNN where the CPU has AVX-512, and is emulated elsewhere."""
    network, pixels = load_any_model(trained / "segmenter").network, sample.read(Window(1000, 1700, 128, 128))
    found, expected = (each(torch.tensor(pixels)[None]).softmax(1) for each in (network.for_inference(dtype), network))
    assert (found - expected).abs().mean() < tolerance


def test_cores_take_batches_in_order_and_leave_torch_as_it_was(two_threads):
    threads = set()

    def first_pixel(batch):
        threads.add(torch.get_num_threads())
        return batch[:, 0, 0, 0]

    images = np.broadcast_to(np.arange(17, dtype=np.uint8)[:, None, None, None], (17, 224, 224, 3))
    assert Batched(first_pixel, torch.device("cpu"))(images).tolist() == list(range(17)) and threads == {1}
    (later := threading.Thread(target=lambda: threads.add(torch.get_num_threads()))).start()
    later.join()
    assert threads == {1, 2} and torch.get_num_threads() == 2


def test_explanations_are_the_same_side_by_side(two_threads):
    torch.manual_seed(0)
    vit, images = timm.create_model("vit_tiny_patch16_224", depth=2, num_classes=3), torch.randn(3, 3, 224, 224)
    alone = [wsitx.relevancy(vit, images[[n]], n) for n in range(3)]
    torch.testing.assert_close(wsitx.relevancy(vit, images, [0, 1, 2]), torch.cat(alone))
    torch.testing.assert_close(wsitx.attention(vit, images)[2:], wsitx.attention(vit, images[2:]))


@pytest.mark.parametrize("mpp", [0.5, 0.504, 0.4935, 0.25, 0.2527, 0.2465, 0.263])
def test_a_models_tiles_are_openslides_up_to_resampling(mpp):
    slide, plain = wsitx.open_slide(sample_data.SLIDE, mpp), openslide.OpenSlide(sample_data.SLIDE)
    grid = default_grid(slide, 224)
    row, column = 1900 // grid.side, 1400 // grid.side
    region = plain.read_region((column * grid.side, row * grid.side), 0, (grid.side,) * 2).convert("RGB")
    expected, found = (
        np.asarray(region.resize((224, 224), Image.Resampling.BICUBIC), int),
        slide.read(grid.tile(row, column)),
    )
    errors = [
        np.abs(np.roll(found, shift, (0, 1)) - expected).mean() for shift in (0, (1, 0), (-1, 0), (0, 1), (0, -1))
    ]
    assert errors[0] <= (0 if mpp == 0.5 else min(6, min(errors[1:]) / 3))


@pytest.mark.parametrize("appetite", [1, 40, 1000])
def test_a_jobs_results_do_not_depend_on_its_helpings_and_zarr_reads_them(tmp_path, sample, appetite):
    grid = TileGrid.over(sample.frame, 100, 100)
    cache = TileCache.open(tmp_path, "test", {}, grid, 4, 3, "float32")
    job = TileJob(sample, cache, EachTile(sample, grid, lambda tiles: tiles[:, 5, 7], appetite), "Testing")
    wanted = np.random.default_rng(0).random((grid.rows, grid.columns)) < 0.5
    wanted[-1] = wanted[:, -1] = False
    job.gather(wanted & (np.arange(grid.columns) % 2 == 0), 3)
    plain = np.asarray(openslide.OpenSlide(sample.path).read_region((0, 0), 0, (2300, 3000)))[5::100, 7::100, :3]
    np.testing.assert_array_equal(job.gather(wanted, 3), plain[wanted])
    np.testing.assert_array_equal(zarr.open_array(cache.path)[: grid.rows, : grid.columns][wanted], plain[wanted])


def test_help_and_info_load_no_heavy_library(tmp_path):
    slide = synthetic.write_slide(tmp_path / "a.svs", synthetic.halves())
    wsitx.Project().add(slide, 0.3)
    command = [sys.executable, "-X", "importtime", "-m", "napari_wsitx", "info", slide]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "0.3 um/px" in done.stdout and not loaded & {"torch", "zarr", "rasterio", "scipy", "dask", "napari", "cv2"}


def test_explanations_ignore_autocast_and_other_threads(two_threads):
    torch.manual_seed(0)
    vit = timm.create_model("vit_tiny_patch16_224", depth=2, num_classes=3, proj_drop_rate=0.5).train()
    images = torch.randn(2, 3, 224, 224)
    expected = wsitx.relevancy(vit, images, 0)
    with torch.autocast("cpu"):
        torch.testing.assert_close(wsitx.relevancy(vit, images[:1], 0), expected[:1])
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: wsitx.relevancy(vit, images, 0), range(9)):
            torch.testing.assert_close(found, expected)
    assert vit.blocks[0].training
    with pytest.raises(wsitx.WsitxError, match="float64"):
        wsitx.attention(vit, images.double())


def test_one_images_overflow_does_not_change_anothers_attention():
    queries, keys, values = torch.randn(3, 2, 4, 50, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    queries[1] *= 40
    assert torch.equal(attend(queries, keys, values)[:1], attend(queries[:1], keys[:1], values[:1]))


def test_a_slide_far_too_coarse_for_the_model_is_refused(tmp_path):
    with pytest.raises(wsitx.WsitxError, match="50 um per pixel, which is too coarse"):
        wsitx.analyze(sample_data.SLIDE, tmp_path, mpp=50)


@needs_int8
@pytest.mark.parametrize(("max_isa", "expected"), [("ALL", torch.bfloat16), ("avx512_core_vnni", torch.float32)])
def test_bfloat16_is_not_chosen_where_it_would_be_emulated(monkeypatch, max_isa, expected):
    """The CPU is made to report bfloat16 instructions, so that the limit on oneDNN decides on any x86 machine."""
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", max_isa)
    assert Runtime.choose("cpu").dtype == expected


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_a_16_bit_precision_falls_back_to_float32_on_an_avx2_cpu(monkeypatch, caplog, name):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    runtime = Runtime.choose("cpu", name)
    assert (runtime.dtype, runtime.wide_range_dtype) == (torch.float32, torch.float32)
    assert f"no instructions for {name}" in caplog.text


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_tuned_block_in_16_bits_agrees_with_timm(dtype):
    torch.manual_seed(0)
    block, tokens = Block(64, 2).eval(), torch.randn(2, 17, 64)
    actual_update = TunedBlock(block, dtype)(tokens.to(dtype)).float() - tokens
    assert torch.cosine_similarity(actual_update, block(tokens) - tokens, dim=-1).min() > 0.995
