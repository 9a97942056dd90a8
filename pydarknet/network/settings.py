"""The [net] section: input size, optimiser, learning-rate policy and colour augmentation."""

from dataclasses import dataclass
from typing import Self

from pydarknet.dialect import Dialect
from pydarknet.formats.cfg import Section

POLICIES = ("constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr")

# C reads these for classifiers and recurrent nets only. Its detector ignores them too.
UNUSED_KEYS = ("angle", "aspect", "min_crop", "max_crop", "min_ratio", "max_ratio", "center", "inputs")

# The fork's keys for classifiers, for speed or memory, or for a mode that is refused below.
UNUSED_FORK_KEYS = (
    *("cutmix", "label_smooth_eps", "augment_speed", "contrastive_jit_flip", "contrastive_color"),
    *("loss_scale", "use_cuda_graph", "optimized_memory", "workspace_size_limit_mb"),
    *("max_chart_loss", "show_receptive_field"),
)


@dataclass(frozen=True)
class Settings:
    """Names and defaults are those of C's `parse_net_options`."""

    section: Section
    width: int
    height: int
    channels: int
    batch: int  # images per update: a whole number of subdivisions
    subdivisions: int

    learning_rate: float
    momentum: float
    decay: float
    adam: bool
    b1: float
    b2: float
    eps: float

    max_batches: int
    burn_in: int
    policy: str
    power: float
    gamma: float
    step: int
    scale: float
    steps: tuple[int, ...]
    scales: tuple[float, ...]
    learning_rate_min: float
    sgdr_cycle: int
    sgdr_mult: int
    ema_alpha: float  # 0 keeps no average of the weights

    hue: float
    saturation: float
    exposure: float
    flip: bool
    mosaic: bool
    mosaic_bound: bool
    resize_step: int

    @classmethod
    def read(cls, section: Section, dialect: Dialect) -> Self:
        if section.kind not in ("net", "network"):
            raise section.error("a cfg must begin with [net]")
        section.ignore(*UNUSED_KEYS, *UNUSED_FORK_KEYS, "random", "notruth")
        section.refuse(time_steps=1, clip=0, blur=0, gaussian_noise=0, mixup=0, try_fix_nan=0)
        section.refuse(track=0, sequential_subdivisions=None, seq_scales=None, dynamic_minibatch=0)
        section.refuse(contrastive=0, unsupervised=0, adversarial_lr=0, attention=0, weights_reject_freq=0)
        section.refuse(equidistant_point=0, badlabels_rejection_percentage=0, num_sigmas_reject_badlabels=0)

        batch = section.integer("batch", 1, low=1)
        subdivisions = section.integer("subdivisions", 1, low=1)
        max_batches = section.integer("max_batches", 0, low=0)
        policy = section.choice("policy", POLICIES, "constant")
        steps, scales = section.integers("steps", ()), section.numbers("scales", ())
        if policy == "steps" and not 0 < len(steps) <= len(scales):
            raise section.error(
                f"policy=steps needs a scale for each step, got {len(steps)} steps and {len(scales)} scales; "
                "write for example steps=400000,450000 and scales=.1,.1",
                "policy",
            )
        return cls(
            section=section,
            width=section.integer("width", low=1),
            height=section.integer("height", low=1),
            channels=section.integer("channels", low=1),
            batch=batch - batch % subdivisions,
            subdivisions=subdivisions,
            learning_rate=section.number("learning_rate", 0.001, low=0),
            momentum=section.number("momentum", 0.9, low=0, high=1),
            decay=section.number("decay", 0.0001, low=0),
            adam=bool(section.integer("adam", 0)),
            b1=section.number("b1", 0.9, low=0, high=1),
            b2=section.number("b2", 0.999, low=0, high=1),
            eps=section.number("eps", dialect.adam_eps, low=0),
            max_batches=max_batches,
            burn_in=section.integer("burn_in", 0, low=0),
            policy=policy,
            power=section.number("power", 4.0),
            gamma=section.number("gamma", 1.0),
            step=section.integer("step", 1, low=1),
            scale=section.number("scale", 1.0),
            steps=steps,
            scales=scales[: len(steps)],
            learning_rate_min=section.number("learning_rate_min", 1e-5, low=0),
            sgdr_cycle=section.integer("sgdr_cycle", max(max_batches, 1), low=1),
            sgdr_mult=section.integer("sgdr_mult", 2, low=1),
            ema_alpha=section.number("ema_alpha", 0.0, low=0, high=1),
            hue=section.number("hue", 0.0, low=0, high=1),
            saturation=section.number("saturation", 1.0, low=0),
            exposure=section.number("exposure", 1.0, low=0),
            flip=bool(section.integer("flip", 1)),
            mosaic=bool(section.integer("mosaic", 0)),
            mosaic_bound=bool(section.integer("mosaic_bound", 0)),
            resize_step=section.integer("resize_step", 32, low=1),
        )

    def require_trainable(self) -> None:
        """Detection ignores `batch`, so a cfg that leaves no image for a subdivision fails only here."""
        if self.batch == 0:
            raise self.section.error(
                f"subdivisions={self.subdivisions} is more than batch; raise batch or lower subdivisions",
                "subdivisions",
            )
