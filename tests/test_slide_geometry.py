"""Level positions, origins, orientation and colors, where a file's sizes or tags mislead."""

import io
import zlib

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
import zarr
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage, generate_uid
from shapely import box

import napari_wsitx as wsitx
from napari_wsitx.slides.images import read_pixels
from readers import exported

SLIDE_SIZE = (2816, 2304)
MARKER_CENTER = (2304, 1920)
TILE_SIZE = 256
DOWNSAMPLES = (1, 2, 4, 8)


def create_padded_level(downsample):
    """Return glass with one stained square at `MARKER_CENTER`, padded to whole tiles."""
    width, height = (-(-length // (downsample * TILE_SIZE)) * TILE_SIZE for length in SLIDE_SIZE)
    pixels = np.full((height, width, 3), 240, np.uint8)
    x, y, radius = (length // downsample for length in (*MARKER_CENTER, 128))
    pixels[y - radius : y + radius, x - radius : x + radius] = (170, 70, 150)
    return pixels


def create_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def encode_frames(pixels):
    frames = []
    for top in range(0, pixels.shape[0], TILE_SIZE):
        for left in range(0, pixels.shape[1], TILE_SIZE):
            stream = io.BytesIO()
            Image.fromarray(pixels[top : top + TILE_SIZE, left : left + TILE_SIZE]).save(stream, "JPEG", subsampling=1)
            frames.append(stream.getvalue())
    return frames


def write_padded_dicom(directory):
    series_uids = {name: generate_uid() for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    for downsample in DOWNSAMPLES:
        pixels = create_padded_level(downsample)
        frames = encode_frames(pixels)
        pixel_measures = create_dataset(PixelSpacing=[f"{0.0005 * downsample:g}"] * 2)
        level = create_dataset(
            SOPClassUID=VLWholeSlideMicroscopyImageStorage,
            SOPInstanceUID=generate_uid(),
            ImageType=r"ORIGINAL\PRIMARY\VOLUME\NONE" if downsample == 1 else r"DERIVED\PRIMARY\VOLUME\RESAMPLED",
            DimensionOrganizationType="TILED_FULL",
            Rows=TILE_SIZE,
            Columns=TILE_SIZE,
            NumberOfFrames=len(frames),
            TotalPixelMatrixColumns=pixels.shape[1],
            TotalPixelMatrixRows=pixels.shape[0],
            TotalPixelMatrixFocalPlanes=1,
            SamplesPerPixel=3,
            PhotometricInterpretation="YBR_FULL_422",
            PlanarConfiguration=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
            PixelRepresentation=0,
            SharedFunctionalGroupsSequence=[create_dataset(PixelMeasuresSequence=[pixel_measures])],
            PixelData=encapsulate(frames),
            **series_uids,
        )
        level["PixelData"].VR = "OB"
        level["PixelData"].is_undefined_length = True
        level.file_meta = FileMetaDataset()
        level.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
        level.save_as(directory / f"{downsample}.dcm", enforce_file_format=True)
    return directory


def write_padded_zarr(directory):
    group = zarr.open_group(directory / "slide.ome.zarr", mode="w", zarr_format=2)
    datasets = []
    for downsample in DOWNSAMPLES:
        pixels = np.moveaxis(create_padded_level(downsample), -1, 0).copy()
        group.create_array(str(downsample), data=pixels, chunks=(3, TILE_SIZE, TILE_SIZE))
        scale = {"type": "scale", "scale": [1, downsample, downsample]}
        datasets.append({"path": str(downsample), "coordinateTransformations": [scale]})
    group.attrs["multiscales"] = [{"version": "0.4", "axes": ["c", "y", "x"], "datasets": datasets}]
    return directory / "slide.ome.zarr"


def write_padded_tiff(directory):
    with tifffile.TiffWriter(directory / "slide.tif") as tiff:
        for downsample in DOWNSAMPLES:
            tiff.write(
                create_padded_level(downsample),
                tile=(TILE_SIZE, TILE_SIZE),
                compression="zlib",
                resolution=(2e4 / downsample, 2e4 / downsample),
                resolutionunit="CENTIMETER",
                metadata=None,
                **({"subifds": len(DOWNSAMPLES) - 1} if downsample == 1 else {"subfiletype": 1}),
            )
    return directory / "slide.tif"


@pytest.mark.parametrize("write_slide", [write_padded_dicom, write_padded_zarr, write_padded_tiff])
def test_padded_levels_are_aligned(tmp_path, write_slide):
    for level_index, level in enumerate(wsitx.open_slide(write_slide(tmp_path)).levels):
        rows, columns = np.nonzero(level[..., 1].compute() < 150)
        center = (np.array([columns.mean(), rows.mean()]) + 0.5) * 2**level_index
        assert center == pytest.approx(MARKER_CENTER, abs=8)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_dataset_images_are_oriented_like_slides(tmp_path, suffix, orientation):
    path = tmp_path / f"photo{suffix}"
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(np.random.default_rng(0).integers(60, 255, (24, 40, 3), np.uint8)).save(path, exif=exif)

    assert np.array_equal(read_pixels(path), wsitx.open_slide(path).levels[0].compute())


def test_geojson_of_a_sparse_tiff_counts_from_the_scanned_area(project, tmp_path):
    tile = zlib.compress(np.full((256, 256, 3), (205, 115, 175), np.uint8).tobytes())
    tiles = (tile if column >= 1 and row >= 2 else b"" for row, column in np.ndindex(4, 4))
    options = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb", "metadata": None}
    tifffile.imwrite(tmp_path / "sparse.tif", tiles, shape=(1024, 1024, 3), dtype=np.uint8, **options)
    properties = openslide.OpenSlide(tmp_path / "sparse.tif").properties
    left, top = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    labels = project.labels(tmp_path / "sparse.tif")

    labels.paint(box(600, 700, 800, 900), "tumor")

    assert exported(labels, tmp_path)["tumor"].bounds == (600 - left, 700 - top, 800 - left, 900 - top)


@pytest.mark.parametrize("stores_ycbcr", [True, False], ids=["ycbcr samples", "component transform"])
def test_aperio_jpeg2000_keeps_its_colors_without_a_description(tmp_path, stores_ycbcr):
    pixels = np.random.default_rng(0).integers(60, 220, (256, 256, 3), np.uint8)
    samples = np.asarray(Image.fromarray(pixels).convert("YCbCr")) if stores_ycbcr else pixels
    tile = bytes(imagecodecs.jpeg2k_encode(samples, codecformat="j2k", mct=not stores_ycbcr, reversible=True))
    options = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb", "metadata": None}
    tifffile.imwrite(tmp_path / "slide.svs", iter([tile]), shape=pixels.shape, dtype=np.uint8, **options)
    with tifffile.TiffFile(tmp_path / "slide.svs", mode="r+b") as tiff:
        tiff.pages[0].tags["Compression"].overwrite(33003)

    actual_pixels = wsitx.open_slide(tmp_path / "slide.svs").levels[0].compute()

    assert np.abs(actual_pixels.astype(int) - pixels).mean() < 2
