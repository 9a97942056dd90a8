"""Layers that apply filters, then batch norm or a bias, then an activation."""

import math

import numpy as np

from pydarknet.activations import Activation
from pydarknet.backends.geometry import Convolution
from pydarknet.backends.reference import FoldedConvolution, Ops
from pydarknet.backends.tape import Tensor
from pydarknet.formats.cfg import Section
from pydarknet.layers.base import Context, Layer
from pydarknet.layers.passes import Pass, Shape, State


class Filters(Layer):
    """The parameters and both passes of [convolutional] and [connected]."""

    conv: Convolution
    uniform_init: bool

    def __init__(self, section: Section, context: Context) -> None:
        super().__init__(section, context)
        self.activation = self.read_activation("logistic")
        self.batch_normalize = bool(section.integer("batch_normalize", 0))
        self.norm = context.dialect.batch_norm
        self.users: list[Filters] = [self]  # the layers that use its parameters; empty if it has none

    def key(self, name: str) -> str:
        """The owner's state holds each user's packed filters and their gradient, under this name."""
        return name if self.users else f"{self.index}.{name}"

    def flops(self, output: Shape) -> int:
        return 2 * math.prod(self.conv.weight_shape) * output.h * output.w

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        if not self.users:
            return {}
        names = (
            ["biases", "scales", "rolling_mean", "rolling_variance"] if self.batch_normalize else ["biases"]
        )
        return {**dict.fromkeys(names, (self.channels,)), "weights": self.conv.weight_shape}

    def initial_parameters(self, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Weights are drawn, times √(2 / fan-in). Scales are 1. All else is 0, even the rolling variance."""
        values = {name: np.zeros(shape, np.float32) for name, shape in self.parameter_shapes().items()}
        if not values:
            return values
        if self.batch_normalize:
            values["scales"] += 1
        if self.uniform_init:
            values["weights"] = 2 * random.random(self.conv.weight_shape, np.float32) - 1
        else:
            random.standard_normal(dtype=np.float32, out=values["weights"])
        values["weights"] *= math.sqrt(2 / values["weights"][0].size)
        return values

    def prepare_inference(self, ops: Ops, record: Ops, state: State) -> None:
        """Fold the rolling statistics into the filters and biases. A frozen layer gets two calls."""
        if not self.users:
            return
        if "folded_biases" not in state:
            state["folded_biases"] = ops.zeros(self.channels) if self.batch_normalize else state["biases"]
            state |= {user.key("folded_filters"): ops.new_filters(user.conv, False) for user in self.users}
        gain = None
        if self.batch_normalize:
            gain = ops.zeros(self.channels)
            rolling = state["rolling_mean"], state["rolling_variance"]
            record.fold_batch_norm(
                self.norm, *rolling, state["scales"], state["biases"], gain, state["folded_biases"]
            )
        for user in self.users:
            record.pack_filters(user.conv, False, state["weights"], gain, state[user.key("folded_filters")])

    def prepare_training(self, ops: Ops, record: Ops, state: State, images: float) -> None:
        if self.owner.frozen:
            raise self.section.error(
                "stopbackward=1 freezes the layer that it shares with; remove one", "share_index"
            )
        if not self.users:
            return
        for user in self.users:
            for name, backward in ("filters", False), ("backward_filters", True):
                state[user.key(name)] = ops.new_filters(user.conv, backward)
                record.pack_filters(user.conv, backward, state["weights"], None, state[user.key(name)])
            h, w, _ = user.shape(user.input_shape)
            state[user.key("weights.gradient")] = ops.new_gradient(user.conv, round(images * h * w))
        state["biases.gradient"] = ops.zeros(self.channels)
        if self.batch_normalize:
            state["scales.gradient"] = ops.zeros(self.channels)
            state["statistics.sums"] = ops.zeros((2, self.channels))

    def commit(self, record: Ops, state: State, subdivisions: int) -> None:
        """C blends each subdivision into the rolling statistics at once. Their weighted sum does the same."""
        if not self.users:
            return
        for user in self.users:
            record.collect_gradient(user.conv, state[user.key("weights.gradient")], state["weights.updates"])
        moves = [(1.0, state["biases.gradient"], 1.0, state["biases.updates"])]
        if self.batch_normalize:
            share, kept = 1 / len(self.users), (1 - self.norm.rolling_rate) ** subdivisions
            moves += [
                (1.0, state["scales.gradient"], 1.0, state["scales.updates"]),
                (share, state["statistics.sums"][0], kept, state["rolling_mean"]),
                (share, state["statistics.sums"][1], kept, state["rolling_variance"]),
            ]
        for alpha, new, beta, old in moves:
            record.combine(alpha, new, beta, old, old)
            record.clear(new)

    def folded(self, run: Pass) -> FoldedConvolution:
        state = run.states[self.owner.index]
        filters, biases = state[self.key("folded_filters")], state["folded_biases"]
        return FoldedConvolution(self.conv, filters, biases, self.activation)

    def convolve(self, run: Pass, x: Tensor) -> Tensor:
        shape = Shape(*self.conv.window.output_size(*x.shape[1:3]), self.channels)
        state, out = run.states[self.owner.index], run.new_map(shape)
        if self.frozen or not run.key.training:
            _, filters, biases, _ = self.folded(run)
            if follower := run.followers.get(self.index):
                return follower.follow(run, self.activation, self.conv, x, filters, biases)
            run.ops.conv_forward(self.conv, x, filters, biases, self.activation, run.residual(self), out)
            return out

        raw, terms = run.new_map(shape), None
        biases = None if self.batch_normalize else state["biases"]
        run.ops.conv_forward(self.conv, x, state[self.key("filters")], biases, Activation.LINEAR, None, raw)
        if self.batch_normalize:
            terms = run.new((run.key.subdivisions, 4, self.channels))
            sums = state["statistics.sums"] if run.key.backward else None
            run.ops.batch_norm_terms(
                self.norm, raw, state["scales"], state["biases"], run.rolling_weights, sums, terms
            )
        run.ops.activate(self.activation, raw, terms, run.residual(self), out)
        run.saved[self.index] = x, raw, terms
        return out

    def backward(self, run: Pass, delta: Tensor, *inputs: Tensor) -> None:
        state, (x, raw, terms) = run.states[self.owner.index], run.saved[self.index]
        raw_delta = run.deltas[self.index] = run.new(raw.shape, raw.dtype)
        if self.batch_normalize:
            gradients = state["scales.gradient"], state["biases.gradient"]
            run.ops.batch_norm_backward(
                self.norm, self.activation, raw, terms, state["scales"], delta, *gradients, raw_delta
            )
        else:
            run.ops.activate_backward(self.activation, raw, delta, raw_delta)
            run.ops.bias_gradient(raw_delta, state["biases.gradient"])

        run.ops.conv_gradient(self.conv, x, raw_delta, state[self.key("weights.gradient")])
        if run.wants_delta(self.inputs[0]):
            self.input_delta(run, raw_delta, state[self.key("backward_filters")])

    def input_delta(self, run: Pass, raw_delta: Tensor, filters: Tensor) -> None:
        run.ops.conv_backward(self.conv, raw_delta, filters, *run.next_delta(self.inputs[0]))
