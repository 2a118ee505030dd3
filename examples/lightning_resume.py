"""Trains with Lightning, from the last checkpoint if there is one: python lightning_resume.py [--devices 2]"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import pipeline_cli


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Conv2d(3, 16, 5, 2), nn.GELU(), nn.Flatten(), nn.Linear(16 * 14 * 14, 3))

    def training_step(self, batch):
        features, target = batch
        loss = nn.functional.cross_entropy(self.network(features["image"]), target)
        # Lightning averages the ranks' gradients, so a rank with more records must count for more.
        return loss * self.trainer.train_dataloader.loss_weight

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--devices", type=int, default=1)
    devices = parser.parse_args().devices

    pipeline = pipeline_cli.load(Path(__file__).with_name("shapes.yaml"))
    loader = pipeline.loader("train", supervised=True, framework="torch")

    torch.manual_seed(0)
    model = Classifier()
    # Each checkpoint holds the loader's place too.
    checkpoints = ModelCheckpoint("checkpoints", every_n_train_steps=3, save_last=True)
    trainer = lightning.Trainer(max_epochs=5, devices=devices, callbacks=[checkpoints], logger=False)
    trainer.fit(model, loader, ckpt_path="last")
    if trainer.is_global_zero:
        torch.save(model.network.state_dict(), "lightning_resume.pt")


if __name__ == "__main__":
    main()
