"""Write a network as a model file: ONNX export, int8 quantisation and interval calibration."""
