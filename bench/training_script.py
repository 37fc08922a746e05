"""A training script with epochs, a DataLoader and validation. With --leak it keeps each batch's output."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main(epochs: int, leaks: bool) -> None:
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(12_800, 256), torch.randint(100, (12_800,)))
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 100))
    optimizer = torch.optim.AdamW(model.parameters())
    outputs = []
    for _ in range(epochs):
        for features, labels in DataLoader(data, batch_size=64, shuffle=True):
            logits = model(features)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            outputs.append(logits.detach())
        with torch.no_grad():
            print(nn.functional.cross_entropy(model(data.tensors[0][:1024]), data.tensors[1][:1024]).item())
        if not leaks:
            outputs.clear()


if __name__ == "__main__":
    main(int(sys.argv[1]), "--leak" in sys.argv)
