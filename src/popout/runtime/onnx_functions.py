"""The ONNX functions through which a quantized model computes, each with a body for every precision."""

from typing import Literal

import onnx

Precision = Literal["int8", "float32", "float16"]

DOMAIN = "popout"
OPSET = 20
LINEAR = "Linear"  # y = x (weight * scale)^T, for an int8 `weight` (outputs, inputs) and a `scale` (outputs, 1)
ROUND = "Round"  # y = x, quantized to uint8 and dequantized

# The name and signature are those of an ONNX Runtime kernel, which takes precedence there. Other runtimes use the body.
RUNTIME_DOMAIN, ATTENTION = "com.microsoft", "MultiHeadAttention"
ATTENTION_FUNCTION = f"""
    <domain: "{RUNTIME_DOMAIN}", opset_import: ["": {OPSET}]>
    {ATTENTION} <num_heads> (query, key, value) => (y) {{
        head_count = Constant<value_int: int = @num_heads>()
        first_axis = Constant<value_ints = [0]>()
        heads = Unsqueeze(head_count, first_axis)
        unchanged = Constant<value_ints = [0, 0]>()
        remainder = Constant<value_ints = [-1]>()
        split_shape = Concat<axis = 0>(unchanged, heads, remainder)
        split_query = Reshape(query, split_shape)
        split_key = Reshape(key, split_shape)
        split_value = Reshape(value, split_shape)
        head_size = Shape<start = 3>(split_query)
        float_head_size = Cast<to = 1>(head_size)
        divisor = Sqrt(float_head_size)
        scaled_query = Div(split_query, divisor)
        q = Transpose<perm = [0, 2, 1, 3]>(scaled_query)
        k = Transpose<perm = [0, 2, 3, 1]>(split_key)
        v = Transpose<perm = [0, 2, 1, 3]>(split_value)
        scores = MatMul(q, k)
        weights = Softmax<axis = -1>(scores)
        head_outputs = MatMul(weights, v)
        token_outputs = Transpose<perm = [0, 2, 1, 3]>(head_outputs)
        joined_shape = Concat<axis = 0>(unchanged, remainder)
        y = Reshape(token_outputs, joined_shape)
    }}
"""

PARAMETERS = {LINEAR: "x, weight, scale", ROUND: "x, scale, zero_point"}
BODIES: dict[tuple[str, Precision], str] = {
    (LINEAR, "int8"): """
        transposed = Transpose(weight)
        quantized, x_scale, zero_point = DynamicQuantizeLinear(x)
        sums = MatMulInteger(quantized, transposed, zero_point)
        product = Cast<to = 1>(sums)
        axis = Constant<value_ints = [1]>()
        weight_scale = Squeeze(scale, axis)
        product_scale = Mul(x_scale, weight_scale)
        y = Mul(product, product_scale)
    """,
    (LINEAR, "float32"): """
        values = Cast<to = 1>(weight)
        dequantized = Mul(values, scale)
        transposed = Transpose(dequantized)
        y = MatMul(x, transposed)
    """,
    (LINEAR, "float16"): """
        values = Cast<to = 1>(weight)
        dequantized = Mul(values, scale)
        transposed = Transpose(dequantized)
        half_weight = Cast<to = 10>(transposed)
        half_x = Cast<to = 10>(x)
        product = MatMul(half_x, half_weight)
        y = Cast<to = 1>(product)
    """,
    (ROUND, "int8"): """
        quantized = QuantizeLinear(x, scale, zero_point)
        y = DequantizeLinear(quantized, scale, zero_point)
    """,
    (ROUND, "float32"): "y = Identity(x)",
    (ROUND, "float16"): "y = Identity(x)",
}


def build_function(name: str, precision: Precision) -> onnx.FunctionProto:
    """Return the function `name` with the body that computes in `precision`. Its inputs and outputs are float32."""
    header = f'<domain: "{DOMAIN}", opset_import: ["": {OPSET}]> {name} ({PARAMETERS[name]}) => (y)'
    return onnx.parser.parse_function(f"{header} {{{BODIES[name, precision]}}}")
