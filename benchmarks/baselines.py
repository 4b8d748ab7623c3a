"""The competence rule as others would write it: two Numba loops."""

import numba
import numpy as np

CACHE_BLOCK_BYTES = 256 * 1024  # half of a typical core's L2 cache


@numba.njit(parallel=True, fastmath=True)
def plain_numba(matrices, directions, outcomes, decay, rate):
    """Event by event over full matrices. Each thread takes whole peers, so none waits."""
    (events, peers), rank = outcomes.shape, directions.shape[1]
    matrices = matrices.copy()
    scores = np.empty((events, peers), np.float32)
    for p in numba.prange(peers):
        matrix = matrices[p]
        for t in range(events):
            direction, step, score = directions[t], rate * outcomes[t, p], np.float32(0)
            for i in range(rank):
                row, weight, readout = matrix[i], step * direction[i], np.float32(0)
                for j in range(rank):
                    readout += row[j] * direction[j]
                    row[j] = decay * row[j] + weight * direction[j]
                score += readout * direction[i]
            scores[t, p] = score
    return matrices, scores


@numba.njit(parallel=True, fastmath=True)
def tuned_numba(packed, directions, outcomes, decay, rate):
    """Packed state; peers in blocks that stay in cache; four events for each pass over a peer."""
    (events, peers), rank, size = outcomes.shape, directions.shape[1], packed.shape[1]
    packed = packed.copy()
    scores = np.empty((events, peers), np.float32)
    threads = numba.get_num_threads()
    block = max(1, min(CACHE_BLOCK_BYTES // (4 * size), -(-peers // threads)))
    outers = np.empty((1024, size), np.float32)
    for first in range(0, events, len(outers)):
        count = min(len(outers), events - first)
        for t in numba.prange(count):
            _pack_outer(directions[first + t], rank, outers[t])
        for b in numba.prange(-(-peers // block)):
            for t in range(0, count - count % 4, 4):
                for p in range(b * block, min((b + 1) * block, peers)):
                    _four_events(packed[p], outers, t, outcomes, scores, first + t, p, decay, rate)
            for t in range(count - count % 4, count):
                for p in range(b * block, min((b + 1) * block, peers)):
                    scores[first + t, p] = np.sum(packed[p] * outers[t])
                    packed[p] = decay * packed[p] + rate * outcomes[first + t, p] * outers[t]
    return packed, scores


@numba.njit(fastmath=True, inline="always")
def _pack_outer(direction, rank, outer):
    start = 0
    for i in range(rank):
        weight, rest, row = np.float32(2**0.5) * direction[i], direction[i:], outer[start:]
        for j in range(rank - i):
            row[j] = weight * rest[j]
        row[0] = direction[i] * direction[i]
        start += rank - i


@numba.njit(fastmath=True, inline="always")
def _four_events(state, outers, row, outcomes, scores, t, p, decay, rate):
    z0, z1, z2, z3 = outers[row], outers[row + 1], outers[row + 2], outers[row + 3]
    c0, c1 = rate * outcomes[t, p], rate * outcomes[t + 1, p]
    c2, c3 = rate * outcomes[t + 2, p], rate * outcomes[t + 3, p]
    s0 = s1 = s2 = s3 = np.float32(0)
    for d in range(len(state)):
        w = state[d]
        s0 += w * z0[d]
        w = decay * w + c0 * z0[d]
        s1 += w * z1[d]
        w = decay * w + c1 * z1[d]
        s2 += w * z2[d]
        w = decay * w + c2 * z2[d]
        s3 += w * z3[d]
        state[d] = decay * w + c3 * z3[d]
    scores[t, p], scores[t + 1, p], scores[t + 2, p], scores[t + 3, p] = s0, s1, s2, s3
