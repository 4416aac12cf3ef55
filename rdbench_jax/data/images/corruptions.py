"""The ten corruptions of Corrupted CIFAR-10, at the strongest level of Hendrycks and Dietterich.

Each takes a batch of square RGB images in [0, 1] and a random generator. The strengths are the
published ones. Frost's texture is generated, where the original crops photographs, and snow, fog
and the elastic warp draw their noise in our own way.
"""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import fft, ndimage

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ICE = np.array([0.8, 0.9, 1.0], np.float32)
_MUD = np.array([63, 42, 20], np.float32) / 255
_RED_LACKS = np.array([0, 1, 1], np.float32)
_CHUNK = 256  # images; their intermediate arrays then stay in the processor's cache


def _noise(rng: Generator, count: int, side: int, mean: float, deviation: float) -> np.ndarray:
    return mean + deviation * rng.standard_normal((count, side, side), np.float32)


def _blur(layers: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(layers, sigma, axes=(-2, -1))


def _stretch(layers: np.ndarray, side: int) -> np.ndarray:
    """Enlarges square layers to `side` by linear interpolation."""
    knots = np.arange(layers.shape[-1])
    distances = np.abs(np.linspace(0, knots[-1], side)[:, None] - knots)
    weights = np.maximum(1 - distances, 0).astype(np.float32)
    return weights @ layers @ weights.T


def _smear(layers: np.ndarray, angles: np.ndarray, length: float) -> np.ndarray:
    """Motion blur: each layer fades along its own direction, and wraps around at the edges."""
    count, side, _ = layers.shape
    distances = np.arange(min(side, round(2.4 * length)))
    weights = np.exp(-0.5 * (distances / length) ** 2)
    rows, columns = (
        np.rint(np.outer(step, distances)).astype(int) % side
        for step in (np.sin(angles), np.cos(angles))
    )
    kernels = np.zeros_like(layers)
    np.add.at(kernels, (np.arange(count)[:, None], rows, columns), weights / weights.sum())
    return fft.irfft2(fft.rfft2(layers) * fft.rfft2(kernels), (side, side))


def _plasma(rng: Generator, count: int, side: int, decay: float) -> np.ndarray:
    """Fractal clouds that span [0, 1]. Each octave is twice as fine and `decay` times as faint."""
    clouds = np.zeros((count, side, side), np.float32)
    for octave in range(1, side.bit_length()):
        knots = 2**octave + 1
        clouds += _stretch(rng.random((count, knots, knots), np.float32), side) / decay**octave
    clouds -= clouds.min(axis=(1, 2), keepdims=True)
    return clouds / clouds.max(axis=(1, 2), keepdims=True)


def _to_bytes(images: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8)


def _with_pillow(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    changed = [np.asarray(change(Image.fromarray(image))) for image in _to_bytes(images)]
    return np.stack(changed) / np.float32(255)


def _change_hsv(
    images: np.ndarray, change: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Keeps the hue, and maps (saturation, value) to new ones."""
    red, green, blue = np.split(images, 3, axis=-1)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    # How much of each channel the pure hue lacks. HSV gives grey the hue of red.
    lack = np.where(chroma > 0, (value - images) / np.maximum(chroma, 1e-6), _RED_LACKS)
    saturation, value = change(chroma / np.maximum(value, 1e-6), value)
    return np.minimum(value, 1) * (1 - np.minimum(saturation, 1) * lack)


def _snow(images: np.ndarray, rng: Generator) -> np.ndarray:
    count, side = images.shape[:2]
    flakes = _stretch(_noise(rng, count, round(side / 1.25), 0.3, 0.3), side)
    flakes = np.where(flakes < 0.65, 0, np.minimum(flakes, 1))
    streaks = _smear(flakes, rng.uniform(np.pi / 4, 3 * np.pi / 4, size=(count,)), length=12)
    glare = np.maximum(images, 1.5 * (images @ _LUMA)[..., None] + 0.5)
    return 0.8 * images + 0.2 * glare + (streaks + streaks[:, ::-1, ::-1])[..., None]


def _frost(images: np.ndarray, rng: Generator) -> np.ndarray:
    count, side = images.shape[:2]
    # Ice needles grow from scattered seeds along three axes, on a patchy film.
    first_axis = rng.uniform(0, np.pi, size=(count,))
    needles = np.zeros((count, side, side), np.float32)
    for turn in (0, 2 * np.pi / 3, 4 * np.pi / 3):
        seeds = (rng.random(needles.shape) < 0.03).astype(np.float32)
        needles += _smear(seeds, first_axis + turn, length=3)
    film = 0.35 + 0.45 * _plasma(rng, count, side, decay=1.4)
    return 0.75 * images + 0.45 * np.minimum(film + 1.5 * needles, 1)[..., None] * _ICE


def _fog(images: np.ndarray, rng: Generator) -> np.ndarray:
    count, side = images.shape[:2]
    peak = images.max(axis=(1, 2, 3), keepdims=True)
    return (images + 1.5 * _plasma(rng, count, side, decay=3)[..., None]) * (peak / (peak + 1.5))


def _brightness(images: np.ndarray, rng: Generator) -> np.ndarray:
    return _change_hsv(images, lambda saturation, value: (saturation, value + 0.3))


def _contrast(images: np.ndarray, rng: Generator) -> np.ndarray:
    means = images.mean(axis=(1, 2), keepdims=True)
    return means + 0.15 * (images - means)


def _spatter(images: np.ndarray, rng: Generator) -> np.ndarray:
    count, side = images.shape[:2]
    drops = _blur(_noise(rng, count, side, 0.65, 0.1), 0.5) > 0.68
    cover = _blur(drops.astype(np.float32), 0.6)[..., None]
    return images + np.where(cover < 0.8, 0, cover) * (_MUD - images)


def _elastic(images: np.ndarray, rng: Generator) -> np.ndarray:
    count, side = images.shape[:2]
    grid = np.indices((side, side), np.float32)
    # An affine map moves three corners of a central square a little; smooth noise adds ripples.
    corners = side // 2 + side // 3 * np.array([[1, 1], [1, -1], [-1, -1]])
    moves = rng.uniform(-0.03 * side, 0.03 * side, (count, 3, 2))
    affine = np.linalg.solve(np.c_[corners, np.ones(3)], moves)
    drift = np.tensordot(affine, [*grid, np.ones((side, side))], axes=(1, 0))
    ripples = 0.1 * side * _blur(rng.uniform(-1, 1, (count, 2, side, side)), 0.03 * side)
    warped = np.empty_like(images)
    for image, sources, out in zip(images, grid + drift + ripples, warped, strict=True):
        for channel in range(3):
            ndimage.map_coordinates(
                image[..., channel], sources, out[..., channel], order=1, mode="reflect"
            )
    return warped


def _jpeg(images: np.ndarray, rng: Generator) -> np.ndarray:
    def compress(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=40)
        return Image.open(file)

    return _with_pillow(images, compress)


def _pixelate(images: np.ndarray, rng: Generator) -> np.ndarray:
    coarse, box = (int(0.65 * images.shape[1]),) * 2, Image.Resampling.BOX
    return _with_pillow(images, lambda image: image.resize(coarse, box).resize(image.size, box))


def _saturate(images: np.ndarray, rng: Generator) -> np.ndarray:
    return _change_hsv(images, lambda saturation, value: (2.5 * saturation + 0.2, value))


CORRUPTIONS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "snow": _snow,
    "frost": _frost,
    "fog": _fog,
    "brightness": _brightness,
    "contrast": _contrast,
    "spatter": _spatter,
    "elastic": _elastic,
    "jpeg": _jpeg,
    "pixelate": _pixelate,
    "saturate": _saturate,
}


def corrupt(images: np.ndarray, kinds: np.ndarray, rng: Generator) -> np.ndarray:
    """Gives each uint8 image of [N, S, S, 3] the corruption whose index is in `kinds`."""
    corrupted = np.empty(images.shape, np.uint8)
    for kind, corruption in enumerate(CORRUPTIONS.values()):
        members = np.flatnonzero(kinds == kind)
        for start in range(0, len(members), _CHUNK):
            rows = members[start : start + _CHUNK]
            corrupted[rows] = _to_bytes(corruption(images[rows] / np.float32(255), rng))
    return corrupted
