"""Turns an image and its saliency map into an output image: matting, framing, shadows and backgrounds."""

from popout.rendering.cropping import Box
from popout.rendering.options import KINDS, RenderKeywords, RenderOptions
from popout.rendering.renderer import render
from popout.rendering.segmentation import Segmentation

__all__ = ["KINDS", "Box", "RenderKeywords", "RenderOptions", "Segmentation", "render"]
