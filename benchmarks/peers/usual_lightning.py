"""Lightning as tutorials write it: a DataLoader with ToTensor, and `self.log` with torchmetrics on every step."""

import time

import torch
from common import BATCH_SIZE, EPOCHS, NETWORK, THREADS, VAL_BATCH_SIZE, load, report
from PIL import Image
from pytorch_lightning import LightningModule, Trainer
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torch_networks import build
from torchmetrics import Accuracy
from torchvision.transforms import ToTensor


class Digits(Dataset):
    def __init__(self, split):
        self.x, self.y = load(split)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return ToTensor()(Image.fromarray(self.x[index, :, :, 0])), int(self.y[index])


class Module(LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.optimizer = build(NETWORK, 784)
        self.train_accuracy, self.val_accuracy = (Accuracy("multiclass", num_classes=10) for _ in range(2))

    def step(self, batch, split, accuracy):
        logits = self.network(batch[0])
        loss = cross_entropy(logits, batch[1])
        accuracy(logits, batch[1])
        self.log_dict({f"{split}_loss": loss, f"{split}_accuracy": accuracy}, on_epoch=True)
        return loss

    def training_step(self, batch):
        return self.step(batch, "train", self.train_accuracy)

    def validation_step(self, batch):
        self.step(batch, "val", self.val_accuracy)

    def configure_optimizers(self):
        return self.optimizer

    def on_train_start(self):
        self.began = time.perf_counter()


torch.set_num_threads(THREADS)
module = Module()
trainer = Trainer(max_epochs=EPOCHS, devices=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(module, DataLoader(Digits("train"), BATCH_SIZE, shuffle=True), DataLoader(Digits("val"), VAL_BATCH_SIZE))
report(time.perf_counter() - module.began, trainer.callback_metrics["val_accuracy"].item())
