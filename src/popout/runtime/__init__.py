"""ONNX Runtime sessions, and the graph rewrites that each device needs."""
