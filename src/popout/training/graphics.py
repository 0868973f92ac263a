"""Generated samples on plain backgrounds: product shots, sheets, logos, line art, frames and cartoons.

Every layer is a uint8 (H, W, 4) RGBA array with straight alpha.
"""

import string
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from popout.images import resize

CANVAS_SIZE = 560
MIN_COLOR_DISTANCE = 60
KIND_PROBABILITIES = {
    "product": 0.16,
    "small_object": 0.08,
    "cartoon": 0.22,
    "sheet": 0.16,
    "logo": 0.21,
    "lines": 0.09,
    "frame": 0.08,
}

Color = tuple[int, ...]


def create_graphic_sample(get_object: Callable[[], np.ndarray], size: int, rng: Generator) -> np.ndarray:
    """Return a uint8 (size, size, 4) sample of RGB and mask. `get_object` returns a random RGBA object."""
    kind = str(rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values())))
    is_gray = rng.random() < 0.7
    background = np.full(3, rng.choice([255, 255, 255, 245, 220, 0])) if is_gray else rng.integers(0, 256, 3)
    aspect_root = np.exp(rng.uniform(-0.2, 0.65 if kind == "logo" else 0.3))
    canvas = Image.new("RGBA", (round(CANVAS_SIZE * aspect_root), round(CANVAS_SIZE / aspect_root)))
    getattr(GraphicGenerator(canvas, background, get_object, rng), f"draw_{kind}")()

    layer = resize(np.asarray(canvas.convert("RGBa")), (size, size)).astype(np.float32)  # premultiplied
    alpha = layer[..., 3] / 255
    corners = background + rng.normal(0, rng.choice([0, 0, 12]), (2, 2, 1))
    image = cv2.resize(corners.astype(np.float32), (size, size)).clip(0, 255)
    if kind in ("product", "frame", "small_object", "sheet") and rng.random() < 0.5:  # a cast shadow is background
        shadow = np.roll(alpha, np.rint(size * rng.uniform((0.005, -0.02), (0.03, 0.02))).astype(int), (0, 1))
        image *= (
            1 - rng.uniform(0.15, 0.5) * cv2.GaussianBlur(shadow, (0, 0), size * rng.uniform(0.005, 0.02))[..., None]
        )
    image = cv2.convertScaleAbs(layer[..., :3] + image * (1 - alpha[..., None]))
    if rng.random() < 0.5:
        encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 96))])[1]
        image = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    # Strokes thinner than a pixel are raised above the threshold, so that they count as object.
    return np.dstack([image, cv2.convertScaleAbs(layer[..., 3], alpha=1.6 if kind in ("lines", "logo") else 1)])


@dataclass
class GraphicGenerator:
    """Draws one graphic on `canvas`, in colors that differ from `background`."""

    canvas: Image.Image
    background: np.ndarray
    get_object: Callable[[], np.ndarray]
    rng: Generator

    def draw_product(self) -> None:
        self._paste_randomly(self.get_object(), self.rng.uniform(0.4, 0.97))

    def draw_small_object(self) -> None:
        self._paste_randomly(self.get_object(), self.rng.uniform(0.03, 0.14))

    def draw_cartoon(self) -> None:
        cartoon = self._create_figure() if self.rng.random() < 0.45 else self._create_posterized_object()
        self._paste_randomly(cartoon, self.rng.uniform(0.5, 0.97))

    def draw_sheet(self) -> None:
        rng = self.rng
        grid = np.array([rng.integers(2, 7), rng.integers(1, 6)])
        create_layer = self.get_object if rng.random() < 0.6 else self._create_icon
        layers = [create_layer() for _ in range(rng.choice([1, 4]))]
        fill, jitter = rng.uniform(0.55, 0.92), rng.choice([0, 0.5])
        for cell in np.ndindex(*grid):
            center = (np.add(cell, 0.5) + (1 - fill) * rng.uniform(-jitter, jitter, 2)) / grid
            self._paste(layers[rng.integers(len(layers))], center, fill / grid)

    def draw_logo(self) -> None:
        rng = self.rng
        text_left, text_top, text_extent = 0.05, 0.25, np.array([0.9, 0.5])
        layout = rng.choice(["wordmark", "horizontal", "vertical"])
        if layout == "horizontal":
            self._paste(self._create_icon(), (0.18, 0.5), (0.28, rng.uniform(0.4, 0.9)))
            text_left, text_extent[0] = 0.36, 0.6
        elif layout == "vertical":
            self._paste(self._create_icon(), (0.5, 0.32), (0.6, rng.uniform(0.3, 0.56)))
            text_top, text_extent[1] = 0.62, 0.34
        line_heights = [0.6, 0.3] if rng.random() < 0.5 else [1.0]
        for index, height in enumerate(line_heights):
            center = np.array([text_left, text_top]) + text_extent * (0.5, 0.65 * index + height / 2)
            text = self._create_text(int(rng.integers(1, 3)) + 2 * index)
            self._paste(text, center, text_extent * (rng.uniform(0.6, 1), height))

    def draw_lines(self) -> None:
        """Draw open curves, as in a signature. The paper between the strokes is background."""
        rng = self.rng
        color, width = self._sample_color(), int(rng.integers(2, 9))
        t = np.linspace(0, 1, 400)[:, None]
        for _ in range(rng.integers(1, 4)):
            points = rng.uniform(0.1, 0.9, 2) * (1 - t) + rng.uniform(0.1, 0.9, 2) * t
            for frequency in rng.uniform(1, 40, 3):
                points += rng.uniform(0, 0.5 / frequency**0.7, 2) * np.sin(frequency * t + rng.uniform(0, 6, 2))
            points = (0.5 + 0.47 * np.tanh(2 * points - 1)) * self.canvas.size
            ImageDraw.Draw(self.canvas).line(points.ravel().tolist(), color, width)

    def draw_frame(self) -> None:
        rng = self.rng
        shape = Image.new("L", self.canvas.size)
        box = (np.array([rng.uniform(0.03, 0.25, 2), rng.uniform(0.75, 0.97, 2)]) * shape.size).ravel().tolist()
        draw_shape = ImageDraw.Draw(shape).rectangle if rng.random() < 0.7 else ImageDraw.Draw(shape).ellipse
        draw_shape(box, outline=255, width=int(rng.integers(8, 65)))
        texture = cv2.resize(self.get_object()[..., 1], shape.size) / np.float32(128) - 1
        distances = cv2.distanceTransform(np.array(shape), cv2.DIST_L1, 3)
        shading = 1 + rng.uniform(0, 0.3) * np.sin(distances / rng.uniform(1, 8)) + rng.uniform(0, 0.4) * texture
        channels = [cv2.convertScaleAbs(shading, alpha=value) for value in self._sample_color()[:3]]
        self.canvas.paste(Image.fromarray(np.dstack([*channels, np.asarray(shape)])))

    def _paste(self, layer: np.ndarray, center: object, extent: object) -> None:
        """Fit `layer` into the box at `center` with `extent`, both (x, y) fractions of the canvas."""
        canvas_size, layer_size = np.array(self.canvas.size), np.array(layer.shape[1::-1])
        size = np.maximum(np.rint(layer_size * (np.asarray(extent) * canvas_size / layer_size).min()), 1).astype(int)
        corner = np.maximum(np.rint(np.asarray(center) * canvas_size - size / 2), 0).astype(int)
        resized = Image.fromarray(layer).resize(tuple(size.tolist()), Image.Resampling.BILINEAR)
        self.canvas.alpha_composite(resized, tuple(corner.tolist()))

    def _paste_randomly(self, layer: np.ndarray, extent: float) -> None:
        self._paste(layer, self.rng.uniform(extent / 2, 1 - extent / 2, 2), extent)

    def _sample_color(self) -> Color:
        rng = self.rng
        while True:
            color = rng.integers(0, 256, 3) if rng.random() < 0.7 else np.full(3, rng.choice([0, 30, 90, 255]))
            if np.abs(color - self.background).max() > MIN_COLOR_DISTANCE:
                return (*color.tolist(), 255)

    def _sample_fill(self) -> Color:
        """Return a cartoon's fill color, which is often the background's: inside an outline it is still object."""
        return (*self.background.tolist(), 255) if self.rng.random() < 0.4 else self._sample_color()

    def _sample_outline(self) -> Color:
        return (*[int(self.rng.integers(0, 50))] * 3, 255) if self.background.max() > 110 else self._sample_color()

    def _create_icon(self) -> np.ndarray:
        rng, icon = self.rng, Image.new("RGBA", (256, 256))
        draw = ImageDraw.Draw(icon)
        for index in range(rng.integers(1, 5)):
            radius = rng.uniform(85, 122) if index == 0 else rng.uniform(20, 70)
            x, y = rng.uniform(radius + 2, 254 - radius, 2)
            box, color, width = (x - radius, y - radius, x + radius, y + radius), self._sample_color(), 0
            fill: Color | None = color
            if rng.random() < 0.2:
                fill, width = None, int(rng.integers(10, 30))
            shape = rng.choice(["ellipse", "rectangle", "star"])
            if shape == "ellipse":
                draw.ellipse(box, fill, color, width)
            elif shape == "rectangle":
                draw.rounded_rectangle(box, int(rng.uniform(0, radius / 2)), fill, color, width)
            else:
                vertex_count = 2 * rng.integers(3, 9)
                angles = np.arange(vertex_count) * 2 * np.pi / vertex_count + rng.uniform(0, 6)
                radii = radius * np.where(np.arange(vertex_count) % 2, rng.uniform(0.4, 1), 1)
                draw.polygon(np.c_[x + radii * np.cos(angles), y + radii * np.sin(angles)].ravel().tolist(), color)
        return np.asarray(icon)

    def _create_text(self, word_count: int) -> np.ndarray:
        rng = self.rng
        words = ("".join(rng.choice(list(string.ascii_lowercase), rng.integers(3, 8))) for _ in range(word_count))
        text = (str.upper, str.title, str.lower)[rng.integers(3)](" ".join(words))
        coverage = Image.new("L", (70 * len(text) + 40, 130))
        if rng.random() < 0.5:
            font = ImageFont.load_default(72)
            ImageDraw.Draw(coverage).text((20, 15), text, 255, font, stroke_width=int(rng.integers(0, 5)))
        else:
            face, thickness = int(rng.choice([0, 2, 3, 4, 6, 7])), int(rng.integers(2, 10))
            coverage = Image.fromarray(cv2.putText(np.array(coverage), text, (20, 90), face, 2.4, [255], thickness))
        layer = Image.new("RGBA", coverage.size, self._sample_color())
        layer.putalpha(coverage)
        return np.asarray(layer.crop(coverage.getbbox()))

    def _create_figure(self) -> np.ndarray:
        """Return an outlined figure of overlapping shapes: limbs, a body, a head and small details."""
        rng, figure = self.rng, np.zeros((400, 400, 4), np.uint8)
        outline, thickness = self._sample_outline(), int(rng.integers(2, 7))

        def draw_part(center: np.ndarray, axes: np.ndarray, angle: float, angle_step: int = 8) -> None:
            points = np.array(
                cv2.ellipse2Poly(center.astype(int).tolist(), axes.astype(int).tolist(), int(angle), 0, 360, angle_step)
            )
            cv2.fillPoly(figure, [points], self._sample_fill())
            cv2.polylines(figure, [points], True, outline, thickness)

        body_center, body_axes = np.array([200.0, 225.0]), rng.uniform((45, 60), (95, 100))
        for angle in np.array([20, 70, 110, 160]) + rng.uniform(-25, 25, 4):
            offset = 1.1 * body_axes * (np.cos(np.radians(angle)), np.sin(np.radians(angle)))
            draw_part(body_center + offset, rng.uniform((30, 8), (60, 22)), angle)
        draw_part(body_center, body_axes, rng.choice([0, 45]), int(rng.choice([8, 8, 60, 90])))
        head_axes = rng.uniform(35, 65, 2)
        head_center = body_center - (0, 0.7 * (body_axes[1] + head_axes[1]))
        draw_part(head_center, head_axes, 0)
        for side in (-1, 1):
            draw_part(head_center + head_axes * (0.4 * side, -0.15), head_axes * rng.uniform(0.08, 0.2), 0)
        for _ in range(rng.integers(0, 4)):
            draw_part(body_center + body_axes * rng.uniform(-0.5, 0.5, 2), rng.uniform(4, 20, 2), rng.uniform(0, 180))
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(figure[..., 3]))
        return figure[top : top + height, left : left + width]

    def _create_posterized_object(self) -> np.ndarray:
        """Return an object in a few flat colors, with outlines between them."""
        rng, layer = self.rng, self.get_object()
        scale = 400 / max(layer.shape)
        layer = np.pad(
            cv2.resize(layer, None, fx=scale, fy=scale, interpolation=cv2.INTER_LINEAR), [(8, 8), (8, 8), (0, 0)]
        )
        is_object = cv2.GaussianBlur(layer[..., 3], (0, 0), 2) > 128
        luminance = cv2.GaussianBlur(layer[..., rng.integers(3)], (0, 0), rng.uniform(4, 12))
        color_count = int(rng.integers(2, 6))
        thresholds = np.quantile(luminance[::4, ::4], np.sort(rng.uniform(0.1, 0.95, color_count - 1)))
        labels = ((1 + np.digitize(luminance, thresholds)) * is_object).astype(np.uint8)
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (int(rng.integers(3, 7)),) * 2)
        labels[cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, kernel) > 0] = color_count + 1
        palette = [(0, 0, 0, 0), *(self._sample_fill() for _ in range(color_count)), self._sample_outline()]
        return np.array(palette, np.uint8)[labels]
