"""Draw a cassava plant from above: layers of hand-shaped leaves, with a disease's symptoms."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from labutils.images.textures import smooth_noise


class Symptoms(NamedTuple):
    green: tuple[int, int, int]
    marks: tuple[int, int, int]
    marks_across: int  # how many fit across the photo: few blotches or many specks
    threshold: float  # noise above this is marked, so lower means more marks
    lobe_width: float
    twist: float


BY_LABEL = [
    Symptoms((78, 112, 52), (128, 76, 38), 44, 0.35, 0.13, 0.02),  # blight: brown dead patches
    Symptoms((76, 122, 44), (226, 192, 48), 30, 0.25, 0.14, 0.01),  # brown streak: yellowing
    Symptoms((84, 142, 104), (206, 226, 186), 170, 0.45, 0.13, 0.03),  # green mottle: pale specks
    Symptoms((72, 136, 46), (164, 200, 84), 64, 0.2, 0.10, 0.07),  # mosaic: twisted and patchy
    Symptoms((44, 108, 66), (60, 126, 76), 20, 0.3, 0.15, 0.01),  # healthy
]
# From the ground up: how many leaves, their size as a share of the photo's height, their light.
LAYERS = [(26, 0.17, 0.62), (11, 0.27, 0.85), (4, 0.40, 1.08)]


def draw_leaves(rng: np.random.Generator, label: int, size: tuple[int, int]) -> Image.Image:
    symptoms = BY_LABEL[label]
    daylight = rng.uniform(0.88, 1.15) * rng.normal(1, 0.04, 3)
    small = (size[0] // 4, size[1] // 4)
    clods = 1 + 0.2 * smooth_noise(rng, small, (8, 6)) + 0.2 * smooth_noise(rng, small, (70, 50))
    soil = clods[..., None] * daylight * (rng.uniform(95, 130), 92, 66)
    scene = Image.fromarray(soil.clip(0, 255).astype(np.uint8)).resize(size)
    marks = _marks(rng, symptoms, size)

    for depth, (count, leaf_size, light) in enumerate(LAYERS):
        layer = Image.new("RGBA", size)
        pen = ImageDraw.Draw(layer)
        for left in reversed(range(count)):
            margin = 0.38 if (depth, left) == (2, 0) else 0.05 * depth  # the top leaf is central
            centre = complex(*rng.uniform(margin, 1 - margin, 2) * size)
            green = light * daylight * rng.uniform(0.85, 1.15) * symptoms.green
            _leaf(rng, pen, symptoms, centre, leaf_size * size[1] * rng.uniform(0.8, 1.2), green)
        outline = layer.getchannel("A")
        mark_colour = _rgb(light * daylight * symptoms.marks)
        layer.paste(mark_colour, mask=ImageChops.offset(marks, depth * size[0] // 3, 0))
        shadow = outline.reduce(4).filter(ImageFilter.BoxBlur(size[0] / 400))
        shadow = shadow.point(lambda value: value * 0.6).resize(size, Image.Resampling.NEAREST)
        scene.paste((6, 14, 6), (size[0] // 100, size[1] // 50), shadow)
        scene.paste(layer, mask=outline)

    dapple = 205 + 20 * smooth_noise(rng, small, (7, 5)) + 9 * smooth_noise(rng, small, (60, 45))
    sun = Image.fromarray(dapple.clip(0, 255).astype(np.uint8))
    scene = ImageChops.multiply(scene, sun.resize(size, Image.Resampling.BILINEAR).convert("RGB"))
    return scene.point(lambda value: value * 1.3).filter(ImageFilter.BoxBlur(0.4))


def _marks(rng: np.random.Generator, symptoms: Symptoms, size: tuple[int, int]) -> Image.Image:
    """A mask of where the leaves are discoloured. Some plants are only mildly ill."""
    across = symptoms.marks_across
    noise = smooth_noise(rng, size, (across, across * 3 // 4))
    noise = noise + 0.35 * smooth_noise(rng, size, (150, 110))
    strength = (noise - symptoms.threshold - rng.exponential(0.25)) * 330
    return Image.fromarray(strength.clip(0, 215).astype(np.uint8))


def _leaf(
    rng: np.random.Generator,
    pen: ImageDraw.ImageDraw,
    symptoms: Symptoms,
    centre: complex,
    length: float,
    green: np.ndarray,
) -> None:
    """A red stalk and a fan of pointed lobes. Points are complex numbers, so a product turns them."""
    heading = np.exp(1j * rng.uniform(0, 2 * np.pi))
    stalk = np.array([centre, centre - 1.3 * length * heading])
    pen.line(_points(stalk), _rgb(green[1] * np.array([1.15, 0.5, 0.5])), int(length / 45) + 1)
    t = np.linspace(0, 1, 15)
    profile = symptoms.lobe_width * np.sin(np.pi * t**1.35) ** 1.2 + 0.008 * (1 - t)
    for angle in np.linspace(-2.1, 2.1, rng.choice([5, 7, 7])):
        turn = heading * np.exp(1j * (angle + rng.normal(0, 0.07)))
        turn *= length * (1 - 0.075 * angle**2) * rng.uniform(0.9, 1.1)
        rib = t + 1j * (rng.normal(0, 0.06) * t**2 + rng.normal(0, symptoms.twist) * np.sin(7 * t))
        lit = green * rng.uniform(0.88, 1.12)
        vein = _rgb(lit * 1.2 + (26, 18, 8))
        for side in (1, -1):
            edge = rib + 1j * side * profile * rng.normal(1, 2 * symptoms.twist, len(t))
            half = centre + turn * np.concatenate([rib, edge[::-1]])
            pen.polygon(_points(half), _rgb(lit * (1 + 0.13 * side * turn.real / length)))
            if length > 110:  # side veins, as one zigzag from the rib to the edge and back
                veins = np.stack([rib[2:12], edge[3:13], rib[2:12]], axis=1).ravel()
                pen.line(_points(centre + turn * veins), _rgb(lit * 1.25))
        pen.line(_points(centre + turn * rib), vein, int(length / 110) + 1)


def _points(points: np.ndarray) -> list[float]:
    return points.view(float).tolist()


def _rgb(colour: np.ndarray) -> tuple[int, ...]:
    return tuple(min(int(value), 255) for value in colour)
