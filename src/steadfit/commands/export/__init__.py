"""`steadfit export`: a trained model as ONNX, and as a folder that runs without steadfit installed."""
