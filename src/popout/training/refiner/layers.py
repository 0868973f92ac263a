"""Foreground layers with an exact alpha: a labeled object's outline and colors, with drawn hair, bars and holes."""

import cv2
import numpy as np
from numpy.random import Generator

LAYER_SIZE = 512
PHOTO_SIZE = 384
SUPERSAMPLING = 3
STRAND_SEGMENTS = 10
SUBPIXEL_BITS = 4


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_noise(rng: Generator, cell_count: int) -> np.ndarray:
    """Return a smooth float32 (LAYER_SIZE, LAYER_SIZE) field of about unit variance."""
    cells = rng.standard_normal((cell_count, cell_count), np.float32)
    return cv2.resize(cells, (LAYER_SIZE, LAYER_SIZE), interpolation=cv2.INTER_CUBIC)


def crop_around_edge(rng: Generator, photo: np.ndarray, zoom: float) -> np.ndarray:
    """Return a float32 (LAYER_SIZE, LAYER_SIZE, 4) view of `photo`, centered on a random point of its mask's edge."""
    edge_points = np.argwhere(np.diff(photo[..., 3] > 127, axis=1))
    y, x = edge_points[rng.integers(len(edge_points))] if len(edge_points) else (0, 0)
    matrix = np.array([[zoom, 0, LAYER_SIZE / 2 - zoom * x], [0, zoom, LAYER_SIZE / 2 - zoom * y]])
    crop = cv2.warpAffine(photo, matrix, (LAYER_SIZE, LAYER_SIZE), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return crop.astype(np.float32) / 255


def extend_colors(colors: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Fill the pixels of `colors` where `weight` is 0 from their neighbors, by push-pull interpolation."""
    if len(weight) <= 2:
        return colors
    size = len(weight) // 2, len(weight) // 2
    coarse_weight = cv2.resize(weight, size, interpolation=cv2.INTER_AREA) + 1e-6
    coarse = cv2.resize(colors * (weight[..., None] + 1e-6), size, interpolation=cv2.INTER_AREA)
    coarse = extend_colors(coarse / coarse_weight[..., None], np.minimum(4 * coarse_weight, 1))
    return cv2.blendLinear(colors, cv2.resize(coarse, weight.shape), weight, 1 - weight)


def create_canvas() -> np.ndarray:
    return np.zeros((SUPERSAMPLING * LAYER_SIZE,) * 2, np.uint8)


def convert_to_fixed_point(curves: np.ndarray) -> list[np.ndarray]:
    return list((curves * (SUPERSAMPLING << SUBPIXEL_BITS)).astype(np.int32))


def resolve_canvas(canvas: np.ndarray) -> np.ndarray:
    return cv2.resize(canvas, (LAYER_SIZE, LAYER_SIZE), interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def draw_curves(curves: np.ndarray, thickness: int) -> np.ndarray:
    """Return the coverage of (N, points, 2) polylines. `thickness` is in supersampled pixels."""
    points = convert_to_fixed_point(curves)
    return resolve_canvas(cv2.polylines(create_canvas(), points, False, (255,), thickness, shift=SUBPIXEL_BITS))


def draw_polygons(polygons: np.ndarray) -> np.ndarray:
    canvas = create_canvas()
    for points in convert_to_fixed_point(polygons):
        cv2.fillPoly(canvas, [points], (255,), shift=SUBPIXEL_BITS)
    return resolve_canvas(canvas)


def draw_strands(rng: Generator, strands: np.ndarray, thickness: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coverage of `strands` and their shading, which varies between strands and has about unit variance."""
    canvas = create_canvas()
    for group in np.array_split(strands, 24):
        value = float(np.clip(rng.normal(128, 40), 1, 255))
        cv2.polylines(canvas, convert_to_fixed_point(group), False, (value,), thickness, shift=SUBPIXEL_BITS)
    coverage = resolve_canvas(cv2.threshold(canvas, 0, 255, cv2.THRESH_BINARY)[1])
    return coverage, (resolve_canvas(canvas) - coverage / 2) / (coverage + 1e-3) * 255 / 40


def trace_strands(rng: Generator, roots: np.ndarray, flow: np.ndarray, length: float, disorder: float) -> np.ndarray:
    """Return (N, STRAND_SEGMENTS + 1, 2) curves that start at `roots` (x, y) and follow the angles in `flow`."""
    count = len(roots)
    steps = length / STRAND_SEGMENTS * rng.lognormal(0, 0.35, (count, 1))
    deviation, curvature = rng.normal(0, disorder, count), rng.normal(0, disorder / 3, count)
    points = [roots.astype(np.float64)]
    for _ in range(STRAND_SEGMENTS):
        x, y = points[-1].clip(0, LAYER_SIZE - 1).astype(int).T
        curvature += rng.normal(0, disorder / 6, count)
        deviation += curvature
        angles = flow[y, x] + deviation
        points.append(points[-1] + steps * np.stack([np.cos(angles), np.sin(angles)], 1))
    return np.stack(points, 1)


def add_hair(rng: Generator, colors: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw fur, tufts or long hair over a body in several translucent passes, each with its own shading."""
    inside = (alpha > 0.5).astype(np.uint8)
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)
    length, disorder = sample_log_uniform(rng, 6, 130), sample_log_uniform(rng, 0.03, 0.4)
    coverage_field = sample_noise(rng, 4) > (-9 if rng.random() < 0.6 else -0.3)  # the rest keeps a hard edge
    candidates = np.argwhere((depth > 0) & (depth < length + 4) & coverage_field)[:, ::-1]
    if not len(candidates):
        return colors, alpha
    gradient_y, gradient_x = np.gradient(cv2.blur(cv2.blur(alpha, (41, 41)), (41, 41)))
    bias = rng.normal(0, 0.006, 2) * (rng.random() < 0.5)
    flow = np.arctan2(bias[1] - gradient_y, bias[0] - gradient_x + 1e-5) + rng.choice([0, 0, 0.7, 1.35])
    flow += rng.uniform(0.05, 0.6) * sample_noise(rng, int(rng.integers(5, 30)))
    hair_colors = cv2.blur(colors, (int(rng.integers(5, 50)),) * 2)
    if rng.random() < 0.35:  # the hair has its own color: natural or dyed
        tint = rng.uniform(0.04, 0.95) * np.array([1, 0.8, 0.6]) ** rng.uniform(0, 2)
        tint = tint if rng.random() < 0.6 else rng.random(3)
        hair_colors = (tint * (0.75 + 0.5 * hair_colors.mean(2, keepdims=True))).astype(np.float32)
        weight = cv2.blur((coverage_field & (depth < length + rng.uniform(15, 300))).astype(np.float32), (15, 15))
        colors = cv2.blendLinear(0.8 * hair_colors, colors, weight, 1 - weight)
    rim = 1 - cv2.blur(alpha, (15, 15))
    hair_colors = hair_colors * (1 + rng.uniform(-0.15, 0.5) * rim[..., None]) + rng.uniform(0, 0.08) * rim[..., None]
    clump_size, thickness = int(rng.choice([1, 1, 6, 20, 50])), int(rng.choice([1, 1, 1, 2, 3]))
    strand_count = min(len(candidates) / length * sample_log_uniform(rng, 0.5, 7), 7000) / thickness**1.5
    contrast, taper = rng.uniform(0.06, 0.4), np.linspace(1, rng.uniform(0.1, 1.6), STRAND_SEGMENTS + 1)[:, None]
    guides = candidates[rng.integers(len(candidates), size=int(2 * strand_count / clump_size) + 1)]
    guides = trace_strands(rng, guides, flow, length, disorder)
    opacity = min(1, rng.uniform(0.3, 1.3))
    fade = (depth / (rng.uniform(0.1, 0.6) * length)).clip(0, 1)  # hides the body's outline under the hair
    if opacity * strand_count * length * thickness > len(candidates):
        alpha = alpha * (1 - (1 - fade) * cv2.blur(coverage_field.astype(np.float32), (9, 9)))
    premultiplied = colors * alpha[..., None]
    for index in range(6):
        if index == 5:  # stray hairs
            roots = candidates[rng.integers(len(candidates), size=int(sample_log_uniform(rng, 1, 200)))]
            strands = trace_strands(rng, roots, flow, 1.3 * length + 5, disorder + 0.25)
        elif clump_size == 1:
            roots = candidates[rng.integers(len(candidates), size=int(strand_count) + 1)]
            strands = trace_strands(rng, roots, flow, length, disorder)
        else:
            strands = guides[rng.integers(len(guides), size=int(strand_count) + 1)]
            strands = strands[:, :1] + (strands - strands[:, :1]) * rng.uniform(0.5, 1.1, (len(strands), 1, 1))
            offsets = rng.normal(0, 0.6 * clump_size**0.5, (len(strands), 1, 2)) * taper
            strands = strands + offsets + rng.normal(0, length / 120, strands.shape).cumsum(1)
        coverage, shading = draw_strands(rng, strands, thickness)
        coverage *= opacity * rng.uniform(0.7, 1)
        shaded = hair_colors * np.exp(contrast * (shading + 0.3 * index - 0.9))[..., None]
        premultiplied = cv2.blendLinear(shaded.astype(np.float32), premultiplied, coverage, 1 - coverage)
        alpha = alpha + coverage * (1 - alpha)
    return (premultiplied + 1e-3 * hair_colors) / (alpha[..., None] + 1e-3), alpha


def sample_bars(rng: Generator) -> tuple[np.ndarray, float]:
    """Return (N, points, 2) curves that form slats, a mesh, a wheel or stems, and a suitable width in pixels."""
    center, kind, angle = rng.uniform(0.25, 0.75, 2) * LAYER_SIZE, rng.integers(4), rng.uniform(0, np.pi)
    radius, ramp = rng.uniform(60, 260), np.linspace(0, 1, 40)
    if kind < 2:
        spacing = sample_log_uniform(rng, 7, 60)
        offsets = np.arange(-radius, radius, spacing)[:, None]
        curves = (2 * ramp - 1) * radius + 1j * (offsets + rng.normal(0, 20) * ramp**2)
        curves = np.concatenate([curves, 1j * (curves if kind else curves[[0, -1]])])
        width = spacing * rng.uniform(0.08, 0.5 if kind else 0.8)
    elif kind == 2:
        spokes = np.exp(2j * np.pi * np.linspace(0, 1, rng.integers(6, 40)))[:, None] * ramp * radius
        rims = np.linspace(radius, radius * 1.06, 12)[:, None] * np.exp(2j * np.pi * ramp)
        curves, width = np.concatenate([spokes, rims]), sample_log_uniform(rng, 0.7, 7)
    else:
        count = rng.integers(2, 14)
        headings = rng.uniform(0, 7, (count, 1)) + rng.normal(0, 1, (count, 1)) * ramp
        curves = np.exp(1j * headings).cumsum(1) * rng.uniform(1, 8, (count, 1))
        curves += rng.normal(0, 70, (count, 1)) + 1j * rng.normal(0, 70, (count, 1))
        width = sample_log_uniform(rng, 0.8, 18)
    curves = curves * np.exp(1j * angle)
    return np.stack([curves.real, curves.imag * rng.uniform(0.6, 1)], 2) + center, width


def sample_polygons(rng: Generator) -> np.ndarray:
    """Return (N, points, 2) outlines of leaves, wedges and ellipses."""
    count, corner_count = int(sample_log_uniform(rng, 2, 50)), rng.choice([3, 4, 24])
    angles = np.linspace(0, 2 * np.pi, corner_count, endpoint=False)
    outlines = np.cos(angles) + 1j * np.sin(angles) * rng.uniform(0.08, 0.8, (count, 1))
    outlines *= rng.uniform(6, 50) * rng.lognormal(0, 0.4, (count, 1)) * np.exp(1j * rng.uniform(0, 7, (count, 1)))
    return np.stack([outlines.real, outlines.imag], 2) + rng.normal(LAYER_SIZE / 2, 110, (count, 1, 2))


def add_openwork(rng: Generator, colors: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Add bars and polygons to a body, or cut them out of it."""
    curves, width = sample_bars(rng)
    bars = draw_curves(curves, max(1, round(width * SUPERSAMPLING)))
    if rng.random() < 0.2:
        alpha = alpha * (1 - bars)
    else:
        if rng.random() < 0.6:  # painted or metal bars, with a highlight on one side
            relief = np.gradient(cv2.GaussianBlur(bars, (0, 0), 0.5 + width / 4))[rng.integers(2)] * (1 + width / 2)
            paint = np.clip(rng.random() + rng.normal(0, 0.12, 3), 0.02, 1) * (
                1 + rng.uniform(-1, 1) * relief[..., None]
            )
            weight = bars / (bars + alpha * (1 - bars) + 1e-4)
            colors = cv2.blendLinear(paint.astype(np.float32), colors, weight, 1 - weight)
        alpha = alpha + bars * (1 - alpha)
    if rng.random() < 0.6:
        polygons = draw_polygons(sample_polygons(rng))
        alpha = alpha * (1 - polygons) + polygons * (rng.random() < 0.5)
    return colors, alpha


def create_layer(rng: Generator, photo: np.ndarray) -> np.ndarray:
    """Return a uint8 (LAYER_SIZE, LAYER_SIZE, 4) layer with straight alpha from a uint8 (H, W, 4) image and mask."""
    zoom = sample_log_uniform(rng, 1, 3)
    crop = crop_around_edge(rng, photo, zoom)
    field = cv2.GaussianBlur(crop[..., 3], (0, 0), 0.9 * zoom)
    alpha = ((field - 0.5) * 2.2 * zoom + 0.5).clip(0, 1)
    if rng.random() < 0.65:  # the object's own colors, without the rim where the label may include background
        interior = cv2.erode((field > 0.9).astype(np.float32), np.ones((3, 3), np.uint8), iterations=round(zoom))
        colors = extend_colors(np.ascontiguousarray(crop[..., :3]), interior)
        texture = np.rot90(crop_around_edge(rng, photo, 1)[..., 1]).copy()
        colors = colors * (1 + rng.uniform(0, 1.2) * (texture - cv2.blur(texture, (5, 5))))[..., None]
    else:  # a texture with details that reach the edge
        colors = np.rot90(crop_around_edge(rng, photo, rng.uniform(1, 2))[..., :3]).copy()
    if rng.random() < 0.5:  # shading or a rim light along the outline
        rim = 1 - cv2.GaussianBlur(alpha, (0, 0), sample_log_uniform(rng, 1, 6))
        colors = (
            colors * (1 + rng.uniform(-1, 0.8) * np.minimum(rim, 0.5) * (1 + 0.5 * sample_noise(rng, 6)))[..., None]
        )
    kind = rng.random()
    if kind < 0.58:
        colors, alpha = add_hair(rng, colors, alpha)
    elif kind < 0.8:
        colors, alpha = add_openwork(rng, colors, alpha)
    return (np.dstack([colors, alpha]).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def create_sources(image: np.ndarray, mask: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a layer, and the uint8 (PHOTO_SIZE, PHOTO_SIZE, 4) image and mask, cropped or padded by reflection."""
    photo = np.dstack([image, mask])
    padding = [(0, max(0, PHOTO_SIZE - side)) for side in mask.shape]
    square = np.pad(photo[:PHOTO_SIZE, :PHOTO_SIZE], [*padding, (0, 0)], "reflect")
    return create_layer(np.random.default_rng(seed), photo), square
