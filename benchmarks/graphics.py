"""IoU of the cut-out's alpha on generated graphics, and on small subjects in large images.

    python benchmarks/graphics.py DATASET [--model MODEL] [--count N] [--figure FILE]

DATASET supplies the photographed objects of the sheets and of the small subjects. Every second graphic is a JPEG.
"""

import argparse
import io
import string
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data

import popout
from popout.datasets import find_pairs

BACKGROUNDS = [(255, 255, 255), (255, 255, 255), (244, 240, 230), (255, 255, 255), (225, 235, 245)]


def sample_color(rng):
    return tuple(rng.integers(0, 190, 3).tolist())


def sample_word(rng):
    return "".join(rng.choice(list(string.ascii_lowercase), rng.integers(4, 9)))


def load_object(rng, pairs, side):
    """Return an RGBA object that is clear of its image's border, with a longer side of `side` pixels."""
    while True:
        pair = pairs[rng.integers(len(pairs))]
        image, mask = Image.open(pair.image).convert("RGB"), Image.open(pair.mask).convert("L")
        box = mask.point(lambda value: 255 * (value > 127)).getbbox()
        if (
            box
            and min(box[:2]) > 2
            and box[2] < mask.width - 2
            and box[3] < mask.height - 2
            and image.size == mask.size
        ):
            image.putalpha(mask)
            image = image.crop(box)
            if max(image.size) >= 150:
                return image.resize([max(1, round(length * side / max(image.size))) for length in image.size])


def draw_wordmark(rng, layer, pairs):
    font = ImageFont.load_default(int(rng.integers(90, 220)))
    ImageDraw.Draw(layer).text((600, 600), sample_word(rng).title(), sample_color(rng), font, "mm", stroke_width=2)


def draw_logo(rng, layer, pairs):
    draw = ImageDraw.Draw(layer)
    draw.regular_polygon((600, 280, int(rng.integers(110, 200))), int(rng.integers(3, 9)), fill=sample_color(rng))
    draw.ellipse((560, 240, 640, 320), fill=sample_color(rng))
    draw_wordmark(rng, layer, pairs)
    tagline = " ".join(sample_word(rng) for _ in range(3))
    draw.text((600, 780), tagline, sample_color(rng), ImageFont.load_default(int(rng.integers(32, 60))), "mm")


def draw_pen_line(rng, layer, pairs):
    time = np.linspace(0, 1, 600)[:, None]
    points = np.array([200, 450]) + time * (800, 0)
    for frequency in rng.uniform(5, 40, 3):
        points += rng.uniform(20, 90, 2) * np.sin(frequency * time + rng.uniform(0, 6, 2))
    ImageDraw.Draw(layer).line(points.ravel().tolist(), sample_color(rng), int(rng.integers(3, 7)), "curve")


def draw_frame(rng, layer, pairs):
    box = [*rng.integers(60, 250, 2).tolist(), *(layer.size - rng.integers(60, 250, 2)).tolist()]
    draw, width = ImageDraw.Draw(layer), int(rng.integers(20, 80))
    for line_width in (width, width // 3):
        draw.rectangle(box, outline=sample_color(rng), width=line_width)


def draw_sheet(rng, layer, pairs):
    columns, rows = int(rng.integers(3, 7)), int(rng.integers(2, 5))
    item = load_object(rng, pairs, int(0.8 * min(1200 / columns, 900 / rows)))
    for row, column in np.ndindex(rows, columns):
        layer.alpha_composite(item, (20 + column * 1200 // columns, 20 + row * 900 // rows))


def draw_cartoon(rng, layer, pairs):
    """Draw an outlined figure, two of whose parts are white."""
    draw, outline = ImageDraw.Draw(layer), {"outline": (20, 20, 20), "width": int(rng.integers(4, 9))}
    colors = [tuple(rng.integers(100, 240, 3).tolist()) for _ in range(5)]
    for index in rng.choice(5, 2, replace=False):
        colors[index] = (255, 255, 255)
    for x in (-1, 1):
        draw.rounded_rectangle((555 + 60 * x, 600, 645 + 60 * x, 850), 30, colors[0], **outline)
        draw.ellipse((510 + 200 * x, 400, 690 + 200 * x, 480), colors[1], **outline)
    draw.ellipse((440, 330, 760, 680), colors[2], **outline)
    draw.ellipse((490, 150, 710, 370), colors[3], **outline)
    draw.polygon((490, 200, 710, 200, 600, 30), colors[4], **outline)
    for x in (545, 615):
        draw.ellipse((x, 230, x + 40, 280), "white", **outline)


GRAPHICS = {
    "Logo": draw_logo,
    "Wordmark": draw_wordmark,
    "Pen line": draw_pen_line,
    "Frame": draw_frame,
    "Sheet of objects": draw_sheet,
    "Cartoon": draw_cartoon,
}


def create_graphic(draw_layer, index, pairs):
    layer = Image.new("RGBA", (1200, 900))
    draw_layer(np.random.default_rng(index), layer, pairs)
    image = Image.alpha_composite(Image.new("RGBA", layer.size, BACKGROUNDS[index % 5]), layer).convert("RGB")
    if index % 2:
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        image = Image.open(buffer)
    return np.array(image), np.array(layer)[..., 3] > 127


def create_small_subject(index, pairs):
    """Return a 150-pixel object on 12 megapixels of sky, grass, gravel or a studio backdrop."""
    rng = np.random.default_rng(index)
    if index % 4 == 0:
        backdrop = np.linspace((90, 140, 220), (200, 215, 240), 64)[:, None] + rng.normal(0, 3, (64, 8, 1))
    elif index % 4 == 3:
        backdrop = np.full((4, 4, 3), 235) + rng.normal(0, 4, (4, 4, 1))
    else:
        texture, tint = ((data.grass, (0.6, 1.0, 0.4)), (data.gravel, (1.1, 1.0, 0.8)))[index % 4 - 1]
        backdrop = np.tile(texture(), (3, 4))[..., None] * tint
    image = Image.fromarray(cv2.resize(backdrop.clip(0, 255).astype(np.uint8), (4000, 3000)))
    item, position = load_object(rng, pairs, 150), tuple(rng.integers(300, (3500, 2500)).tolist())
    image.paste(item, position, item)
    mask = Image.new("L", image.size)
    mask.paste(item.getchannel("A"), position)
    return np.array(image), np.array(mask) > 127


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=12, help="images of each kind")
    parser.add_argument("--figure", type=Path, help="save the cut-outs as one image")
    arguments = parser.parse_args()
    model, pairs = popout.load(arguments.model), find_pairs(arguments.dataset)

    print(
        f"| Kind, {arguments.count} images | Mean IoU | Lowest IoU | Mean IoU of one network pass |\n|---|--:|--:|--:|"
    )
    figure = Image.new("RGB", (240 * arguments.count, 180 * (len(GRAPHICS) + 1)))
    for row, kind in enumerate([*GRAPHICS, "Small subject"]):
        scores = []
        for index in range(arguments.count):
            is_graphic = kind in GRAPHICS
            image, expected = (
                create_graphic(GRAPHICS[kind], index, pairs) if is_graphic else create_small_subject(index, pairs)
            )
            result = model.predict(image)
            one_pass = cv2.resize(model.predict_probabilities([image])[0], image.shape[1::-1])
            masks = result.alpha > 0.5, one_pass > 0.5
            scores.append([(mask & expected).sum() / (mask | expected).sum() for mask in masks])
            if arguments.figure:
                cutout = result.cutout(background="magenta", crop=not is_graphic)
                figure.paste(cutout.resize((240, 180)), (240 * index, 180 * row))
        final, first = np.transpose(scores)
        print(f"| {kind} | {final.mean():.3f} | {final.min():.3f} | {first.mean():.3f} |", flush=True)
    if arguments.figure:
        figure.save(arguments.figure)


if __name__ == "__main__":
    main()
