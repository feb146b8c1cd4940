"""The layers, the augmentation and the Lightning loop. Start reading at `dense.py`, `cnn.py` and `loop.py`."""
