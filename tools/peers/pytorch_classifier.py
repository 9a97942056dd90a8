"""A classifier's whole job in PyTorch: read the lists, train with a DataLoader, save, and validate.

    python -m peers.pytorch_classifier DATA CFG WORKERS

It takes the net and the recipe from the cfg that `init` writes for a job without augmentation.
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.transforms.functional import to_tensor

from pydarknet.formats.cfg import Section, read_cfg
from pydarknet.formats.data import read_data, read_list, read_names


class Images(Dataset):
    def __init__(self, list_path: Path, labels: list[str], channels: int) -> None:
        self.paths, self.labels, self.mode = read_list(list_path), labels, "L" if channels == 1 else "RGB"

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path = self.paths[index]
        with Image.open(path) as image:
            return to_tensor(image.convert(self.mode)), self.labels.index(path.parent.name)


def build(channels: int, sections: list[Section]) -> nn.Module:
    modules: list[nn.Module] = []
    for section in sections:
        if section.kind == "convolutional":
            filters, size, norm = (section.integer(key, 0) for key in ("filters", "size", "batch_normalize"))
            modules.append(nn.Conv2d(channels, filters, size, padding=size // 2, bias=not norm))
            modules += [nn.BatchNorm2d(filters), nn.LeakyReLU(0.1, inplace=True)] if norm else []
            channels = filters
        elif section.kind == "maxpool":
            modules.append(nn.MaxPool2d(2, ceil_mode=True))
        elif section.kind == "avgpool":
            modules.append(nn.AdaptiveAvgPool2d(1))
    return nn.Sequential(*modules, nn.Flatten()).to(memory_format=torch.channels_last)


def main(data_path: str, cfg: str, workers: str) -> None:
    data, (net, *sections) = read_data(data_path), read_cfg(cfg)
    labels = read_names(data.section.text("labels"))
    keys = "batch", "channels", "max_batches", "burn_in"
    batch, channels, iterations, burn_in = map(net.integer, keys)
    if net.integer("max_crop") != net.integer("width") or net.number("angle") or net.integer("flip"):
        raise SystemExit(f"{cfg} augments its images, which this script does not")
    model = build(channels, sections)
    rate, momentum, decay = map(net.number, ("learning_rate", "momentum", "decay"))
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: (done + 1) / burn_in if done + 1 < burn_in else 1 - (done + 1) / iterations
    )

    train, valid = (Images(data.require(key), labels, channels) for key in ("train", "valid"))
    sampler = RandomSampler(train, replacement=True, num_samples=iterations * batch)
    for images, classes in DataLoader(train, batch, sampler=sampler, num_workers=int(workers)):
        logits = model(images.contiguous(memory_format=torch.channels_last))
        nn.functional.cross_entropy(logits, classes).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    torch.save(model.state_dict(), "pytorch.pt")

    model.eval()
    with torch.inference_mode():
        batches = DataLoader(valid, batch, num_workers=int(workers))
        hits = sum(int((model(images).argmax(dim=1) == classes).sum()) for images, classes in batches)
    print(f"top1 = {hits / len(valid):f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
