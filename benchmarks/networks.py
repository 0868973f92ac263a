"""Each network's latency, compared with eager float32 PyTorch and with this CPU's rate on one large matrix product.

python benchmarks/networks.py [MODEL ...]
"""

import statistics
import sys
import timeit

import numpy as np
import onnx.parser
import torch
from onnx import numpy_helper

from popout.export.model_file import load_network
from popout.inference.registry import list_builtin_models, read_card, resolve_model_path
from popout.runtime.session import open_session

MATRIX_SIDE = 1536


def measure_median_seconds(function, repeats):
    return statistics.median(timeit.repeat(function, number=1, repeat=repeats + 2)[2:])


def measure_matmul_rate(operator, input_dtype, weight_dtype, output_type):
    """Return ONNX Runtime's GMAC/s on one large matrix product."""
    input_type = "float" if input_dtype is np.float32 else "uint8"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        product ({input_type}[{MATRIX_SIDE}, {MATRIX_SIDE}] x) => ({output_type}[{MATRIX_SIDE}, {MATRIX_SIDE}] y)
        {{ y = {operator}(x, weight) }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((MATRIX_SIDE, MATRIX_SIDE), weight_dtype), "weight"))
    session, x = open_session(model.SerializeToString()), np.ones((MATRIX_SIDE, MATRIX_SIDE), input_dtype)
    return MATRIX_SIDE**3 / measure_median_seconds(lambda: session.run(None, {"x": x}), 15) / 1e9


@torch.inference_mode()
def format_row(name, float32_rate, int8_rate):
    path = resolve_model_path(name)
    card, session, network = read_card(path), open_session(path), load_network(path).eval()
    images = torch.randn(1, 3, card.size, card.size)
    onnx_seconds = measure_median_seconds(lambda: session.run(None, {"photos": images.numpy()}), 21)
    eager_seconds = measure_median_seconds(lambda: network(images), 5)
    rate = card.macs / onnx_seconds / 1e9
    times = f"{1000 * eager_seconds:.0f} ms | {1000 * onnx_seconds:.1f} ms | {eager_seconds / onnx_seconds:.1f}x"
    return f"| `{card.name}` | {times} | {rate:.0f} | {rate / float32_rate:.0%} | {rate / int8_rate:.0%} |"


def main():
    float32_rate = measure_matmul_rate("MatMul", np.float32, np.float32, "float")
    int8_rate = measure_matmul_rate("MatMulInteger", np.uint8, np.int8, "int32")
    print(f"A matrix product runs at {float32_rate:.0f} GMAC/s in float32 and {int8_rate:.0f} in int8.\n")
    print("| Model | Eager PyTorch | popout | Ratio | GMAC/s | Of the float32 rate | Of the int8 rate |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or list_builtin_models():
        print(format_row(name, float32_rate, int8_rate), flush=True)


if __name__ == "__main__":
    main()
