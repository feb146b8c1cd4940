"""`model.fit` in Keras 3, on the backend that KERAS_BACKEND names. Both backends use every core."""

import os
import time

import keras
from common import BATCH_SIZE, EPOCHS, NETWORK, VAL_BATCH_SIZE, WARM_UP_BATCHES, load, report
from keras.layers import Conv2D, Dense, Dropout, Flatten, MaxPooling2D

STEPS_PER_EXECUTION = int(os.environ["STEPS_PER_EXECUTION"])  # Keras's own way to run several steps in one call

(x, y), (x_val, y_val) = ((images.astype("float32") / 255, labels) for images, labels in map(load, ("train", "val")))
if NETWORK == "dense":
    layers = [Flatten(), Dense(100, "sigmoid"), Dense(100, "sigmoid")]
    optimizer = keras.optimizers.SGD(0.01)
else:
    layers = [Conv2D(20, 5, activation="relu"), MaxPooling2D(), Conv2D(40, 5, activation="relu"), MaxPooling2D()]
    layers += [Flatten(), Dense(1000, "relu"), Dropout(0.5), Dense(1000, "relu"), Dropout(0.5)]
    optimizer = keras.optimizers.Adadelta(1.0, rho=0.95, epsilon=1e-8)
model = keras.Sequential([keras.Input(x.shape[1:]), *layers, Dense(10)])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(optimizer, loss, metrics=["accuracy"], steps_per_execution=STEPS_PER_EXECUTION)


def fit(examples, val_examples, epochs):
    validation = {
        "validation_data": (x_val[:val_examples], y_val[:val_examples]),
        "validation_batch_size": VAL_BATCH_SIZE,
    }
    return model.fit(x[:examples], y[:examples], BATCH_SIZE, epochs, verbose=0, **validation)


# With last batches of the same sizes as in a whole epoch, since each shape is compiled.
if STEPS_PER_EXECUTION > 1:
    fit(len(x), len(x_val), 1)
else:
    fit(WARM_UP_BATCHES * BATCH_SIZE + len(x) % BATCH_SIZE, VAL_BATCH_SIZE + len(x_val) % VAL_BATCH_SIZE, 1)
began = time.perf_counter()
history = fit(len(x), len(x_val), EPOCHS).history
report(time.perf_counter() - began, history["val_accuracy"][-1])
