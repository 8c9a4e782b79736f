"""ONNX graphs that optimum's `ORTModelForSeq2SeqLM` runs."""
