"""Export of a model and its preprocessing as ONNX or SQL, and of its input as a JSON Schema."""
