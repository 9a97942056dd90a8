// The optimisers. The schedule is in device memory, so that one CUDA graph serves every learning rate.

struct Schedule { float rate, batch, momentum, decay, step; };

KERNEL sgd(Shape shape, const Schedule* schedule, float rate_scale, int decays, View updates, View values) {
    FIND_PLACE(shape);
    Schedule now = *schedule;
    Pack update = updates[at], value = values[at];
    EACH_LANE {
        if (decays) update.lane[i] -= now.decay * now.batch * value.lane[i];
        value.lane[i] += now.rate * rate_scale / now.batch * update.lane[i];
        update.lane[i] *= now.momentum;
    }
    updates[at] = update;
    values[at] = value;
}

// b1 and b2 arrive as 1 - b1 and 1 - b2, which a float32 holds far more exactly.
KERNEL adam(Shape shape, const Schedule* schedule, float rate_scale, float new1, float new2, float eps, View updates,
            View means, View squares, View values) {
    FIND_PLACE(shape);
    Schedule now = *schedule;
    float weight1 = -expm1f(now.step * log1pf(-new1)), weight2 = -expm1f(now.step * log1pf(-new2));  // 1 - b^step
    Pack update = updates[at], m = means[at], v = squares[at], value = values[at];
    EACH_LANE {
        float gradient = update.lane[i] - now.decay * now.batch * value.lane[i];
        m.lane[i] = (1 - new1) * m.lane[i] + new1 * gradient;
        v.lane[i] = (1 - new2) * v.lane[i] + new2 * gradient * gradient;
        value.lane[i] += now.rate * rate_scale * (m.lane[i] / weight1) / (sqrtf(v.lane[i] / weight2) + eps);
    }
    updates[at] = Pack{};
    means[at] = m;
    squares[at] = v;
    values[at] = value;
}
