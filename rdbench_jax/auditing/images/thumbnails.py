"""A slice's photographs beside its class's typical ones, as one picture for a page."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from rdbench_jax.auditing.images.slices import Outcomes, Slice
from rdbench_jax.report.page import COLORS, Plot

_IN_THE_SLICE, _TYPICAL = 5, 4
_SIDE, _GAP, _LINE = 112, 6, 20  # px


class Album(NamedTuple):
    """The audited photographs, and what is known of each."""

    pixels: np.ndarray  # all that were listed
    rows: np.ndarray  # [N]: where the audited ones are among them
    images: np.ndarray  # [N, D]
    outcomes: Outcomes
    directions: np.ndarray  # [W, D]

    def examples(self, found: Slice) -> tuple[np.ndarray, np.ndarray]:
        """The slice's clearest photographs, errors first, and the most average others."""
        own = np.flatnonzero(self.outcomes.labels == found.label)
        images, wrong = self.images[own], self.outcomes.wrong[own]
        scores = found.sign * images @ self.directions[found.word]
        inside = scores > found.threshold
        clearest = np.lexsort((-scores, ~wrong))
        average = np.lexsort((-images @ images.mean(axis=0), wrong))
        return (
            own[clearest[inside[clearest]][:_IN_THE_SLICE]],
            own[average[~inside[average]][:_TYPICAL]],
        )

    def sheet(self, found: Slice, caption: str) -> Plot:
        """It holds none of the user's text, which stays in the caption."""
        step, parts = _SIDE + _GAP, []
        starts, titles = (0, _IN_THE_SLICE * step + 4 * _GAP), ("In the slice", "Typical")
        for start, title, chosen in zip(starts, titles, self.examples(found), strict=True):
            parts.append(f'<text x="{start}" y="14" font-weight="bold">{title}</text>')
            for place, row in enumerate(chosen):
                pixels, is_wrong = self.pixels[self.rows[row]], self.outcomes.wrong[row]
                parts.append(_thumbnail(pixels, start + place * step, is_wrong))
        svg = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{starts[1] + _TYPICAL * step}" '
            f'height="{_SIDE + 2 * _LINE}" font-family="sans-serif" font-size="13">'
            f"{''.join(parts)}</svg>"
        )
        return Plot(_data_url("svg+xml", svg.encode()), caption)


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _thumbnail(pixels: np.ndarray, left: int, is_wrong: bool) -> str:
    jpeg = io.BytesIO()
    Image.fromarray(pixels).resize((_SIDE, _SIDE)).save(jpeg, "JPEG", quality=85)
    colour, verdict = (COLORS[1], "wrong") if is_wrong else (COLORS[-1], "right")
    return (
        f'<image x="{left}" y="{_LINE}" width="{_SIDE}" height="{_SIDE}" '
        f'href="{_data_url("jpeg", jpeg.getvalue())}"/>'
        f'<text x="{left}" y="{_SIDE + _LINE + 15}" fill="{colour}">{verdict}</text>'
    )
