"""Images with a class for some of their pixels: what a segmenter learns from, and is scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import shapely

from napari_wsitx.classes import Color
from napari_wsitx.digests import digest_of
from napari_wsitx.errors import WsitxError
from napari_wsitx.frame import Frame, Window
from napari_wsitx.labels.annotation import FROM_MODEL, Annotation
from napari_wsitx.labels.areas import geometries_within
from napari_wsitx.labels.raster import LabelIndex, render
from napari_wsitx.models.transunet import IGNORED
from napari_wsitx.project.project import Project
from napari_wsitx.slides.slide import Slide

MOST_CLASSES = 255
PLACES = 512
"""For each class of a scene."""
_PLACES_ON_A_SLIDE = 4096


@dataclass(frozen=True)
class Places:
    """Points that stand for a scene's labelled pixels."""

    points: np.ndarray
    """(n, 2): x and y."""
    classes: np.ndarray
    areas: np.ndarray
    """How many pixels each stands for."""
    weights: np.ndarray
    """How much training each deserves. It is the root of its region's area, so a small correction is not drowned."""
    from_model: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Places"]) -> "Places":
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__dataclass_fields__))


@dataclass(frozen=True)
class Scene:
    name: str
    """As reports give it."""
    key: str
    """Scenes that share one are held out together."""
    frame: Frame
    image: Callable[[], Slide]
    targets: Callable[[Window], np.ndarray]
    """Class indices, and `IGNORED`."""
    truth: Callable[[Window], np.ndarray]
    """The same, without what was accepted from a model."""
    places: Places


@dataclass(frozen=True)
class SceneSet:
    source: str
    scenes: list[Scene]
    classes: list[str]
    colors: list[Color]
    mask_values: list[int]
    digest: str
    """Changes with the labels."""
    are_slides: bool = False
    label_digests: dict[str, str] = field(default_factory=dict)
    class_values: list[int] = field(default_factory=list)


def scenes_of_slides(project: Project, slides: Sequence[Slide]) -> SceneSet:
    digests = {slide.key: project.labels(slide).digest() for slide in slides}
    labels = {slide: LabelIndex(project.labels(slide).training_labels()) for slide in slides}
    # One pixel in, so that what only touches the slide's edge from outside does not count.
    on_slide = {slide: index.near(Window(1, 1, slide.width - 2, slide.height - 2)) for slide, index in labels.items()}
    names = {each.name for near in on_slide.values() for each in near}
    classes = [each for each in project.classes.all() if each.name in names]
    check_class_count(len(classes), "The project")
    values = [each.value for each in classes]
    table = np.full(2**16, IGNORED, np.int16)
    table[values] = range(len(values))

    def targets(index: LabelIndex, with_models: bool, window: Window) -> np.ndarray:
        near = (each for each in index.near(window) if with_models or not each.origin.startswith(FROM_MODEL))
        return table[render(near, window)]

    scenes = [
        Scene(
            project.title_of(slide),
            slide.key,
            slide.frame,
            partial(_itself, slide),
            partial(targets, labels[slide], True),
            partial(targets, labels[slide], False),
            _places_on(slide, near, table),
        )
        for slide, near in on_slide.items()
        if near
    ]
    return SceneSet(
        project.folder.name,
        scenes,
        [each.name for each in classes],
        [each.color for each in classes],
        list(range(len(classes))),
        digest_of(digests),
        True,
        digests,
        values,
    )


def check_class_count(count: int, where: object) -> None:
    if count > MOST_CLASSES:
        raise WsitxError(f"{where} has {count} classes, and a segmenter takes at most {MOST_CLASSES}. Merge some.")


def _itself(slide: Slide) -> Slide:
    return slide


def _places_on(slide: Slide, labels: Sequence[Annotation], table: np.ndarray) -> Places:
    rng, shapes, parts = np.random.default_rng(0), geometries_within(labels, slide.frame), []
    areas = shapely.area(shapes)
    classes = table[[each.tissue_class.value for each in labels if each.tissue_class]]
    for index in np.unique(classes[areas > 0]):
        own = np.flatnonzero((classes == index) & (areas > 0))
        chances = np.sqrt(areas[own]) / np.sqrt(areas[own]).sum()
        chosen, counts = np.unique(rng.choice(len(own), _PLACES_ON_A_SLIDE, p=chances), return_counts=True)
        rows = own[chosen].repeat(counts)
        weights = np.full(len(rows), np.sqrt(areas[own]).sum() / len(rows))
        points = [_points_in(shapes[row], count, rng) for row, count in zip(own[chosen], counts, strict=True)]
        from_model = np.array([labels[row].origin.startswith(FROM_MODEL) for row in rows.tolist()])
        parts.append(Places(np.concatenate(points), classes[rows], weights * np.sqrt(areas[rows]), weights, from_model))
    return Places.joined(parts)


def _points_in(area: shapely.Geometry, count: int, rng: np.random.Generator) -> np.ndarray:
    tries = rng.uniform(area.bounds[:2], area.bounds[2:], (16 * count + 64, 2))
    inside = tries[shapely.contains_xy(area, tries)]
    return np.resize(inside if len(inside) else area.representative_point().coords, (count, 2))
