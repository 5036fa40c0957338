"""Plotly, packed so that a page stays under 2 MB. assets/library.js unpacks it."""

import base64
import zlib
from importlib.resources import files


def plotly_source() -> str:
    return files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")


def packed(source: str) -> tuple[str, int]:
    """The digits, and how many bytes they stand for."""
    data = zlib.compress(source.encode(), 9)
    # Base 85 has no ".", and a script element must have no "<".
    return base64.b85encode(data, pad=True).decode().replace("<", "."), len(data)
