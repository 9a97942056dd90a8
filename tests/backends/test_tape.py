from itertools import combinations, pairwise

import numpy as np

from pydarknet.backends.tape import ALIGNMENT, Tape, Tensor


def chain(length):
    tape, tensors = Tape(), [Tensor((1000,), np.float32) for _ in range(length)]
    for i in range(1, length):
        tape.ops.copy(tensors[i - 1], tensors[i])
    return tape, tensors


def test_a_chain_needs_two_buffers_unless_all_are_kept():
    tape, _ = chain(9)
    assert tape.lay_out()[1] == 2 * 4096
    assert tape.lay_out(reuse=False)[1] == 9 * 4096


def test_small_tensors_share_memory_only_with_others_of_their_size():
    tape, tensors = Tape(), [Tensor((size,), np.float32) for size in [3000] * 4 + [1000] * 4]
    for x, out in pairwise(tensors):
        tape.ops.copy(x, out)
    offsets, _ = tape.lay_out()
    assert [offsets[tensor] for tensor in tensors] == [0, 12032, 0, 12032, 24064, 28160, 24064, 28160]


def test_inputs_and_results_outlive_their_uses():
    tape, tensors = chain(6)
    tape.inputs.append(tensors[5])
    tape.results.append(tensors[0])
    offsets, _ = tape.lay_out()
    for kept in tensors[0], tensors[5]:
        assert list(offsets.values()).count(offsets[kept]) == 1


def test_tensors_that_live_together_never_overlap():
    random = np.random.default_rng(0)
    tape, tensors = Tape(), [Tensor((int(random.integers(1, 3000)),), np.float32) for _ in range(60)]
    times = {}
    for time in range(200):
        pair = [tensors[min(time // 4 + random.integers(12), 59)] for _ in range(2)]
        tape.ops.copy(pair[0][:1], pair[1])
        for tensor in pair:
            times.setdefault(tensor, []).append(time)
    offsets, size = tape.lay_out()
    assert size < sum(tensor.nbytes for tensor in times) / 2
    assert all(offset % ALIGNMENT == 0 for offset in offsets.values())
    for a, b in combinations(times, 2):
        if times[a][0] <= times[b][-1] and times[b][0] <= times[a][-1]:
            assert offsets[a] + a.nbytes <= offsets[b] or offsets[b] + b.nbytes <= offsets[a]


def test_a_tensor_moved_into_another_is_written_there_by_earlier_calls():
    tape, part, whole = Tape(), Tensor((2, 2), np.float32), Tensor((2, 3), np.float32)
    tape.ops.clear(part)
    assert part.move_into(whole[:, 1:])
    assert not part.move_into(whole[:, :2])
    offsets, size = tape.lay_out()
    arena = np.zeros(size, np.uint8)
    ((_, (array,)),) = tape.bind(lambda tensor: tensor.array(arena, offsets))
    array[...] = 7
    assert whole.array(arena, offsets).tolist() == [[0, 7, 7], [0, 7, 7]]
