"""Writers of small datasets in the export formats of labeling tools."""

import base64
import json
from itertools import groupby

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from tests.helpers import encode_image

WIDTH, HEIGHT = 200, 150


def make_polygon(index):
    """Return the (N, 2) vertices of an asymmetric concave polygon, which differs for each `index`."""
    return np.array([(30.2, 20.4), (150.7, 35.1), (110.3, 70.6), (160.1, 120.8), (45.9, 110.2)]) + 7 * index


def encode_polygon(index):
    return coco_mask.frPyObjects([make_polygon(index).ravel().tolist()], HEIGHT, WIDTH)[0]


def make_mask(index):
    """Return the polygon as pycocotools draws it, bool (HEIGHT, WIDTH)."""
    return coco_mask.decode(encode_polygon(index)) > 0


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def write_image(path, index):
    """Write a red polygon on a blue-green background."""
    write_file(path, np.where(make_mask(index)[..., None], (220, 40, 40), (40, 140, 140)).astype(np.uint8))


def encode_runs(pixels):
    """Return the alternating background and foreground run lengths of a bool array, in row-major order."""
    return [0] * int(pixels.flat[0]) + [len(list(run)) for _, run in groupby(pixels.ravel().tolist())]


def make_coco(file_names, encoding="polygon"):
    segmentations = {
        "polygon": lambda index: [make_polygon(index).ravel().tolist()],
        "compressed": lambda index: {"size": [HEIGHT, WIDTH], "counts": encode_polygon(index)["counts"].decode()},
        "uncompressed": lambda index: {"size": [HEIGHT, WIDTH], "counts": encode_runs(make_mask(index).T)},
        "box": lambda index: [],
    }
    return {
        "images": [{"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT} for i, name in file_names.items()],
        "annotations": [
            {"id": i, "image_id": i, "category_id": 1, "segmentation": segmentations[encoding](i)} for i in file_names
        ],
        "categories": [{"id": 1, "name": "object"}],
    }


def make_labelme(shapes):
    return {"shapes": shapes, "imagePath": "..\\old.jpg", "imageData": None, "imageWidth": WIDTH, "imageHeight": HEIGHT}


def make_labelme_shape(index, shape_type="polygon", label="object"):
    if shape_type == "polygon":
        return {"label": label, "shape_type": "polygon", "points": make_polygon(index).tolist()}
    bitmap = base64.b64encode(encode_image(make_mask(index)[10:, 20:].astype(np.uint8))).decode()
    return {"label": label, "shape_type": "mask", "points": [[20, 10], [WIDTH - 1, HEIGHT - 1]], "mask": bitmap}


def make_cvat(elements_by_name):
    images = "".join(
        f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">{elements}</image>'
        for name, elements in elements_by_name.items()
    )
    return f'<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>{images}</annotations>'


def make_cvat_shape(index, shape_type="polygon"):
    if shape_type == "polygon":
        return f'<polygon label="object" points="{";".join(f"{x},{y}" for x, y in make_polygon(index))}"/>'
    runs = ", ".join(map(str, encode_runs(make_mask(index)[10:, 20:])))
    return f'<mask label="object" rle="{runs}" left="20" top="10" width="{WIDTH - 20}" height="{HEIGHT - 10}"/>'


def make_label_studio_region(region_type, value):
    value = value | {region_type: ["object"]}
    return {"type": region_type, "original_width": WIDTH, "original_height": HEIGHT, "value": value}


def make_label_studio_task(file_name, index, shape_type="polygon"):
    if shape_type == "polygon":
        points = make_polygon(index) * 100 / (WIDTH, HEIGHT)
        region = make_label_studio_region("polygonlabels", {"points": points.tolist()})
    else:
        region = make_label_studio_region("brushlabels", {"format": "rle", "rle": encode_brush(make_mask(index))})
    return {"data": {"image": f"/data/upload/3/0a1b2c3d-{file_name}"}, "annotations": [{"result": [region]}]}


def encode_brush(mask):
    """Return `mask` as the bytes of a Label Studio brush region, with 8-bit values and 16-bit run lengths."""
    bits = f"{4 * mask.size:032b}{7:05b}" + f"{15:04b}" * 4
    for index, length in enumerate(encode_runs(mask)):
        bits += f"100{4 * length - 1:016b}{255 * (index % 2):08b}"
    bits += "0" * (-len(bits) % 8)
    return list(int(bits, 2).to_bytes(len(bits) // 8))
