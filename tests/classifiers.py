"""Small classifiers that between them use [connected], [softmax], [cost] and [crop] in every way."""

from nets import conv, net, section

STEM = net(9, 7) + conv(6, 3, stride=2)
CROP = section("crop", crop_width=6, crop_height=4, flip=1, saturation=1.5, exposure=1.5, shift=0.2)


def connected(output, activation="linear", **options):
    return section("connected", output=output, activation=activation, **options)


NETS = {
    "pooled": STEM + conv(5, batch_normalize=0) + section("avgpool") + section("softmax"),
    "connected": STEM + connected(19, "tanh") + connected(6) + section("softmax", groups=2, temperature=3),
    "normalized": STEM.replace("batch=4", "batch=8")
    + connected(7, "leaky", batch_normalize=1)
    + connected(5)
    + section("softmax"),
    "softmax and cost": STEM + connected(5) + section("softmax") + section("cost", scale=0.5),
    "cost of a map": STEM + conv(2, activation="logistic") + section("cost"),
    "L1": STEM + connected(5) + section("cost", type="L1"),
    "crop": net(9, 7) + CROP + conv(4, 3) + connected(5) + section("softmax"),
}
