"""What the training of every model of a table shares: its arrays, its calibration, ONNX and the bundle."""
