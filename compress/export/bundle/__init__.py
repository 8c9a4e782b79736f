"""Our own format: ONNX graphs that share one file of weights."""
