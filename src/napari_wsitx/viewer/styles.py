"""How each map looks, and what its legend says."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Style:
    title: str
    meaning: str
    limits: tuple[float, float] = (0, 1)
    glows: bool = False
    """Only its high values matter."""


STYLES = {
    "attention": Style("attention", "Where the encoder looks within each tile.", glows=True),
    "class": Style("predicted class", "The most likely class of each tile."),
    "aleatoric": Style("aleatoric confidence", "Low where the tissue fits several classes."),
    "epistemic": Style("epistemic confidence", "Low where the tissue is unlike any that was labelled."),
    "relevancy": Style("relevancy", "What makes the classifier say the class.", (0.2, 2.5), glows=True),
    "mask": Style("mask", "The most likely class of each pixel."),
    "mask_confidence": Style("mask confidence", "The probability of the mask's class.", (0.5, 1)),
    "evidence": Style("evidence", "How far each tile alone shows the class.", (0.05, 1), glows=True),
    "certainty": Style("certainty", "Low where a tile's evidence changes under dropout.", (0.25, 1)),
}
"""By the map's name."""
