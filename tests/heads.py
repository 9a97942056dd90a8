"""A head by itself: a network whose input is the logits."""

import numpy as np

import pydarknet


def bare_head(path, logits, stride, anchors, device="reference", net="", kind="yolo", **options):
    """For logits (N, anchors, H, W, entries): a net with that one head, and the images that give them.

    A max pool of size 1 only picks pixels, so the grid is `stride` times coarser than the input.
    """
    images, n, h, w, entries = logits.shape
    mask = {"mask": ",".join(map(str, range(n)))} if kind == "yolo" else {}
    options = {"classes": entries - 5, "num": len(anchors)} | mask | options
    path.write_text(
        f"[net]\nwidth={w * stride}\nheight={h * stride}\nchannels={n * entries}\n{net}\n"
        f"[maxpool]\nsize=1\nstride={stride}\n"
        f"[{kind}]\nanchors={','.join(map(str, np.ravel(anchors)))}\n"
        + "".join(f"{key}={value}\n" for key, value in options.items())
    )
    planes = logits.transpose(0, 1, 4, 2, 3).reshape(images, n * entries, h, w).astype(np.float32)
    return pydarknet.load_network(path, device=device), planes.repeat(stride, 2).repeat(stride, 3)


def by_slot(planes, n):
    """C's (N, anchors·entries, H, W) as (N, anchors, H, W, entries)."""
    images, _, h, w = planes.shape
    return planes.reshape(images, n, -1, h, w).transpose(0, 1, 3, 4, 2)
