"""The [net] section: input size, optimiser, learning-rate policy and colour augmentation."""

from copy import copy
from typing import Any, Self

from pydarknet.dialect import Dialect
from pydarknet.formats.cfg import Section

POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr")

# C reads these for classifiers and recurrent nets only. Its detector ignores them too.
UNUSED_KEYS = ("angle", "aspect", "min_crop", "max_crop", "min_ratio", "max_ratio", "center", "inputs")

# The fork's keys for classifiers, for speed or memory, or for a mode that cannot be trained.
UNUSED_FORK_KEYS = (
    *("label_smooth_eps", "augment_speed", "contrastive_jit_flip", "contrastive_color"),
    *("loss_scale", "use_cuda_graph", "optimized_memory", "workspace_size_limit_mb"),
    *("max_chart_loss", "show_receptive_field"),
)

# Keys that `trainable.py` refuses, each with its harmless value, if it has one. Detection ignores them.
UNTRAINABLE_NET: dict[str, float | None] = {
    **dict.fromkeys(("clip", "try_fix_nan", "track"), 0),
    **dict.fromkeys(("dynamic_minibatch", "contrastive", "unsupervised", "adversarial_lr", "attention"), 0),
    **dict.fromkeys(("weights_reject_freq", "equidistant_point"), 0),
    **dict.fromkeys(("badlabels_rejection_percentage", "num_sigmas_reject_badlabels"), 0),
    **dict.fromkeys(("sequential_subdivisions", "seq_scales"), None),
}


class Settings:
    """Names and defaults are those of C's `parse_net_options`."""

    def __init__(self, section: Section, dialect: Dialect) -> None:
        if section.kind not in ("net", "network"):
            raise section.error("a cfg must begin with [net]")
        section.ignore(*UNUSED_KEYS, *UNUSED_FORK_KEYS, "random", "notruth")
        section.ignore(*UNTRAINABLE_NET)
        section.refuse(time_steps=1)

        self.section = section
        self.subdivisions = section.integer("subdivisions", 1, low=1)
        self.batch = section.integer("batch", 1, low=1) // self.subdivisions * self.subdivisions  # per update
        self.max_batches = section.integer("max_batches", 0, low=0)
        self.policy = section.choice("policy", POLICIES, "constant")
        steps, scales = section.integers("steps", ()), section.numbers("scales", ())
        self.steps, self.scales = steps, scales[: len(steps)]
        if self.policy == "steps" and not 0 < len(steps) <= len(scales):
            raise section.error(
                f"policy=steps needs a scale for each step, got {len(steps)} steps and {len(scales)} scales; "
                "write for example steps=400000,450000 and scales=.1,.1",
                "policy",
            )
        self.width = section.integer("width", low=1)
        self.height = section.integer("height", low=1)
        self.channels = section.integer("channels", low=1)
        window = section.integers("window", ())
        if len(window) > 2 or any(side < 1 for side in window):
            raise section.error(
                "window takes a width and a height from 1 up, such as window=160,128", "window"
            )
        self.window: tuple[int, int] | None = (window[0], window[-1]) if window else None

        self.learning_rate = section.number("learning_rate", 0.001, low=0)
        self.momentum = section.number("momentum", 0.9, low=0, high=1)
        self.decay = section.number("decay", 0.0001, low=0)
        self.adam = bool(section.integer("adam", 0))
        self.b1 = section.number("b1", 0.9, low=0, high=1)
        self.b2 = section.number("b2", 0.999, low=0, high=1)
        self.eps = section.number("eps", dialect.adam_eps, low=0)
        self.burn_in = section.integer("burn_in", 0, low=0)
        self.power = section.number("power", 4.0)
        self.gamma = section.number("gamma", 1.0)
        self.step = section.integer("step", 1, low=1)
        self.scale = section.number("scale", 1.0)
        self.learning_rate_min = section.number("learning_rate_min", 1e-5, low=0)
        self.sgdr_cycle = section.integer("sgdr_cycle", max(self.max_batches, 1), low=1)
        self.sgdr_mult = section.integer("sgdr_mult", 2, low=1)
        self.ema_alpha = section.number("ema_alpha", 0.0, low=0, high=1)  # 0 keeps no average of the weights

        self.hue = section.number("hue", 0.0, low=0, high=1)
        self.saturation = section.number("saturation", 1.0, low=0)
        self.exposure = section.number("exposure", 1.0, low=0)
        self.flip = bool(section.integer("flip", 1))
        self.blur = section.integer("blur", 0)
        self.gaussian_noise = section.integer("gaussian_noise", 0)
        # The fork folds three keys into `mixup`: 1 is mixup, 2 cutmix, 3 mosaic, and 4 the last two.
        mixup, cutmix, mosaic = (section.integer(key, 0) for key in ("mixup", "cutmix", "mosaic"))
        mix = 4 if cutmix and mosaic else 2 if cutmix else 3 if mosaic else mixup
        self.mixup, self.cutmix, self.mosaic = mix == 1, mix in (2, 4), mix in (3, 4)
        self.mosaic_bound = bool(section.integer("mosaic_bound", 0))
        self.resize_step = section.integer("resize_step", 32, low=1)

    def replace(self, **values: Any) -> Self:
        changed = copy(self)
        vars(changed).update(values)
        return changed
