"""Trains with PyTorch's DistributedDataParallel: torchrun --standalone --nproc-per-node 2 torch_ddp.py"""

import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import pipeline_cli

has_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
if has_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if has_gpu else "gloo")

# The loader takes its rank from the job, and gives this process its part of every batch.
pipeline = pipeline_cli.load(Path(__file__).with_name("shapes.yaml"))
loader = pipeline.loader("train", supervised=True, framework="torch", device=device)

torch.manual_seed(0)
network = nn.Sequential(nn.Conv2d(3, 16, 5, 2), nn.GELU(), nn.Flatten(), nn.Linear(16 * 14 * 14, 3))
model = nn.parallel.DistributedDataParallel(network.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

for epoch in range(5):
    loader.set_epoch(epoch)
    for features, target in loader:
        # DDP averages the ranks' gradients, so a rank with more records must count for more.
        loss = nn.functional.cross_entropy(model(features["image"]), target) * loader.loss_weight
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.3f}")

if dist.get_rank() == 0:
    torch.save(network.state_dict(), "torch_ddp.pt")
dist.destroy_process_group()
