"""A hand-written loop over float32 tensors in memory."""

import time

import torch
from common import BATCH_SIZE, EPOCHS, NETWORK, THREADS, VAL_BATCH_SIZE, WARM_UP_BATCHES, load, report
from torch.nn.functional import cross_entropy
from torch_networks import build

device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def tensors(split):
    x, y = map(torch.from_numpy, load(split))
    return x.permute(0, 3, 1, 2).to(device, torch.float32, memory_format=torch.contiguous_format).div_(255), y.to(
        device
    )


def epoch(examples):
    network.train()
    for rows in torch.randperm(examples, device=device).split(BATCH_SIZE):
        optimizer.zero_grad()
        cross_entropy(network(x[rows]), y[rows]).backward()
        optimizer.step()


torch.set_num_threads(THREADS)
torch.backends.cudnn.allow_tf32 = False  # float32 on a GPU too, as in steadfit
(x, y), (x_val, y_val) = tensors("train"), tensors("val")
network, optimizer = build(NETWORK, x[0].numel())
network.to(device)
epoch(WARM_UP_BATCHES * BATCH_SIZE)
began = time.perf_counter()
for _ in range(EPOCHS):
    epoch(len(x))
    with torch.no_grad():
        logits = torch.cat([network.eval()(batch) for batch in x_val.split(VAL_BATCH_SIZE)])
    loss, accuracy = cross_entropy(logits, y_val).item(), (logits.argmax(1) == y_val).float().mean().item()
report(time.perf_counter() - began, accuracy)
