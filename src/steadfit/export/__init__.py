"""`steadfit export`: a model as ONNX, with all that it needs to give the same answers elsewhere."""
