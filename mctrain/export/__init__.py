"""Export to ONNX, in the form that sherpa-onnx runs."""
