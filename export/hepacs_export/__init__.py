"""Training, evaluation and ONNX export."""
