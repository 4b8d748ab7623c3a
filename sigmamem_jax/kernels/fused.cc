// The competence rule on a CPU, as one threaded and vectorised call. kernels/README.md derives it.
//
//   state [horizons, packed, peers × planes]   directions [events, rank]   decays, rates [horizons]
//   outcomes [events, planes, peers]           scores [events, horizons, planes, peers]
//
// A peer has one or two columns side by side in the state, each with its own plane of outcomes.
// Every array may have the same leading batch axes. The state is updated in place.

#include <cmath>
#include <cstring>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "fused.h"

namespace {
constexpr Size kFewColumns = 8;         // below this, vectors run along a matrix, not across peers
constexpr Size kLongestChunk = 96;      // half of it is a multiple of every tile's rows and lanes
constexpr Size kStreamPeers = 4096;     // whose sums at rank 1 stay in a core's L1 cache
constexpr Size kSlack = 48;             // floats past a packed row, which whole tiles may touch
constexpr Size kPanelFloats = 1 << 17;  // of the state, which stay in a core's L2 cache
constexpr Size kGroupFloats = 1 << 20;  // of packed directions, which stay in the shared cache

// A group of consecutive events, cut into chunks.
struct Job {
  Size horizons, packed, columns, rank, paired, events, chunk, pitch, panel;
  float bound;  // an outcome beyond ± this is written to the state as NaN
  const float *directions, *outcomes, *rates;
  float *state, *scores;
  float* powers;   // [horizons, chunk + 1]: of each decay
  float* outers;   // [events, pitch]: each direction's packed outer product
  float* between;  // [horizons, events, chunk]: rate · decay^(i−j−1) · (φi · φj)² for j < i
};

template <int kLanes, int kRows>
struct Kernel {
  using Vector = typename Floats<kLanes>::Vector;
  static constexpr Size kStrip = 2 * kLanes;  // columns in a tile of registers
  using Tile = Vector[kRows][2];

  static INLINE Vector& At(const float* place) { return *(Vector*)place; }

  template <typename Value>
  static INLINE Value Bounded(Value outcome, float bound) {
    return outcome * outcome > bound * bound ? outcome + NAN : outcome;
  }

  // Each row's last vector spills into the next row, which then overwrites it.
  static INLINE void Pack(const float* direction, Size rank, float* padded, float* outer) {
    for (Size i = 0; i < rank; ++i) padded[i] = direction[i];
    for (Size i = 0; i < rank; outer += rank - i++) {
      const float weight = float(M_SQRT2) * padded[i];
      for (Size j = 0; j < rank - i; j += kLanes) At(outer + j) = weight * At(padded + i + j);
      outer[0] = padded[i] * padded[i];
    }
  }

  // tile += a · strip, where a's entry (row, k) is a[row * down + k * across].
  static INLINE void Multiply(Tile& tile, const float* a, Size down, Size across,
                              const float* strip, Size depth) {
#pragma GCC unroll 4
    for (Size k = 0; k < depth; ++k, a += across, strip += kStrip) {
      const Vector left = At(strip), right = At(strip + kLanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        tile[row][0] += a[row * down] * left;
        tile[row][1] += a[row * down] * right;
      }
    }
  }

  static INLINE void Prepare(const Job& job, Size index) {
    const Size first = index * job.chunk, count = std::min(job.chunk, job.events - first);
    thread_local std::vector<float> store;
    const Size floats = (job.rank + 1) * job.chunk + job.rank + kLanes;
    float* overlaps = Scratch(store, floats);
    float *transposed = overlaps + job.chunk, *padded = transposed + job.rank * job.chunk;
    std::fill_n(overlaps, floats, 0.f);
    for (Size i = 0; i < count; ++i)
      for (Size r = 0; r < job.rank; ++r)
        transposed[r * job.chunk + i] = job.directions[(first + i) * job.rank + r];
    for (Size i = 0; i < count; ++i) {
      const float* direction = job.directions + (first + i) * job.rank;
      Pack(direction, job.rank, padded, job.outers + (first + i) * job.pitch);
      for (Size j = 0; j < i; j += kLanes) {
        Vector sum = {};
        for (Size r = 0; r < job.rank; ++r)
          sum += direction[r] * At(transposed + r * job.chunk + j);
        At(overlaps + j) = sum * sum;
      }
      for (Size h = 0; h < job.horizons; ++h) {
        float* row = job.between + (h * Up(job.events, job.chunk) + first + i) * job.chunk;
        const float *powers = job.powers + h * (job.chunk + 1), rate = job.rates[h];
        for (Size j = 0; j < i; ++j) row[j] = rate * powers[i - j - 1] * overlaps[j];
        std::fill(row + i, row + job.chunk, 0.f);
      }
    }
  }

  static INLINE void Store(const Tile& tile, float* strip) {
#pragma GCC unroll 16
    for (int v = 0; v < 2 * kRows; ++v) At(strip + v * kLanes) = tile[v / 2][v % 2];
  }

  template <bool kIn>
  static INLINE void Move(float* strip, float* array, Size count) {
    if (count >= kLanes) return void(kIn ? At(strip) = At(array) : At(array) = At(strip));
    for (Size i = 0; i < count; ++i) kIn ? strip[i] = array[i] : array[i] = strip[i];
  }

  // Some adjacent peers, cut into a vector for each plane and each kLanes of them. Two vectors make
  // a strip. A second plane that is the same for all these peers is `shared`, and has one vector.
  struct Panel {
    Size left, width, blocks, height;
    bool shared;
    float* strips;  // each is `height` rows of the state, end to end

    Size Vectors(const Job& job) const { return shared ? blocks + 1 : blocks << job.paired; }
    float* State(Size v) const { return strips + v / 2 * kStrip * height + v % 2 * kLanes; }
    // In a row of outcomes or scores.
    Size Place(const Job& job, Size v) const {
      return v / blocks * (job.columns >> job.paired) + left + v % blocks * kLanes;
    }
    Size Count(const Job& job, Size v) const {
      return v < Vectors(job) ? width - v % blocks * kLanes : 0;
    }
  };

  // Whether, in each row, `width` entries that lie kApart apart are equal.
  template <int kApart>
  static INLINE bool Level(const Job& job, const float* row, Size rows, Size width) {
    int differ = 0;
    for (; rows-- && !differ; row += job.columns) {
      for (Size i = 0; i < kApart * width; i += 16) __builtin_prefetch(row + 4 * job.columns + i);
      for (Size i = 0; i < width; ++i) differ |= row[kApart * i] != row[0];
    }
    return !differ;
  }

  template <bool kIn>
  static INLINE void MoveState(const Job& job, const Panel& panel, float* state) {
    for (Size d = 0; d < job.packed; ++d, state += job.columns)
      for (Size block = 0; block < panel.blocks; ++block) {
        float* __restrict row = state + (block * kLanes << job.paired);
        float* __restrict one = panel.State(block) + d * kStrip;
        float* __restrict other = panel.State(panel.blocks + block * !panel.shared) + d * kStrip;
        const auto pairs = [=](Size count) __attribute__((always_inline)) {
          for (Size i = 0; i < count; ++i)
            if (kIn) {
              one[i] = row[2 * i], other[i] = row[2 * i + 1];
            } else {
              row[2 * i] = one[i], row[2 * i + 1] = other[i];
            }
        };
        for (Size i = 0; i < kLanes << job.paired; i += 16)
          __builtin_prefetch(row + 4 * job.columns + i);
        const Size count = panel.width - block * kLanes;
        !job.paired ? Move<kIn>(one, row, count) : count >= kLanes ? pairs(kLanes) : pairs(count);
      }
  }

  // One chunk on the strip that starts with vector v: the scores, and then the writes.
  static INLINE void Step(const Job& job, const Panel& panel, Size h, Size first, Size v) {
    const Size count = std::min(job.chunk, job.events - first), pitch = job.horizons * job.columns;
    const float *outers = job.outers + first * job.pitch,
                *powers = job.powers + h * (job.chunk + 1);
    const float* between = job.between + (h * Up(job.events, job.chunk) + first) * job.chunk;
    float* given = const_cast<float*>(job.outcomes) + first * job.columns;
    float *scores = job.scores + first * pitch + h * job.columns, *state = panel.State(v);
    const bool last = v + 2 >= panel.Vectors(job);
    const Size places[] = {panel.Place(job, v), panel.Place(job, v + 1)},
               counts[] = {panel.Count(job, v), panel.Count(job, v + 1)},
               next[] = {panel.Place(job, last ? 0 : v + 2), panel.Place(job, last ? 1 : v + 3)};
    alignas(64) float outcomes[kLongestChunk * kStrip], found[kRows * kStrip];
    for (Size j = 0; j < count; ++j)
      for (int k : {0, 1})
        Move<true>(outcomes + j * kStrip + k * kLanes, given + j * job.columns + places[k],
                   counts[k]);
    for (Size i = 0; i < count; i += kRows) {
      // What the next strip will read and write is fetched from memory behind this arithmetic.
      for (Size t = i + last * job.chunk; t < i + last * job.chunk + kRows; ++t)
        for (Size place : next) {
          __builtin_prefetch(given + t * job.columns + place, 0, 2);
          __builtin_prefetch(scores + t * pitch + place, 0, 2);
        }
      Tile tile = {};
      Multiply(tile, outers + i * job.pitch, job.pitch, 1, state, job.packed);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row)
        tile[row][0] *= powers[i + row], tile[row][1] *= powers[i + row];
      Multiply(tile, between + i * job.chunk, job.chunk, 1, outcomes, std::min(i + kRows, count));
      Store(tile, found);
      for (Size t = i; t < std::min(i + kRows, count); ++t)
        for (int k : {0, 1})
          Move<false>(found + (t - i) * kStrip + k * kLanes, scores + t * pitch + places[k],
                      counts[k]);
    }
    for (Size j = 0; j < count; ++j) {
      const float weight = job.rates[h] * powers[count - 1 - j];
      for (float* half : {outcomes + j * kStrip, outcomes + j * kStrip + kLanes})
        At(half) = weight * Bounded(At(half), job.bound);
    }
    for (Size d = 0; d < job.packed; d += kRows) {
      Tile tile;
#pragma GCC unroll 16
      for (int k = 0; k < 2 * kRows; ++k)
        tile[k / 2][k % 2] = powers[count] * At(state + d * kStrip + k * kLanes);
      Multiply(tile, outers + d, 1, job.pitch, outcomes, count);
      Store(tile, state + d * kStrip);
    }
  }

  // Every event of the group, on one horizon of a panel of columns.
  static INLINE void Advance(const Job& job, Size index) {
    const Size h = index % job.horizons, peers = job.columns >> job.paired;
    const Size most = job.panel >> job.paired, left = index / job.horizons * most;
    const Size width = std::min(most, peers - left), height = Up(job.packed, kRows) + 1;
    float* state = job.state + h * job.packed * job.columns + (left << job.paired);
    const bool shared = job.paired &&
                        Level<1>(job, job.outcomes + peers + left, job.events, width) &&
                        Level<2>(job, state + 1, job.packed, width);
    thread_local std::vector<float> store;
    const Panel panel{left,   width,  Parts(width, kLanes),
                      height, shared, Scratch(store, job.panel * height)};
    MoveState<true>(job, panel, state);
    for (Size first = 0; first < job.events; first += job.chunk)
      for (Size v = 0; v < panel.Vectors(job); v += 2) Step(job, panel, h, first, v);
    MoveState<false>(job, panel, state);
    for (Size t = 0; shared && t < job.events; ++t) {
      float* scores = job.scores + (t * job.horizons + h) * job.columns + peers + left;
      std::fill_n(scores, width, float(scores[0]));
    }
  }

  // At rank 1 a state is one number, and the time goes to writing scores, so that is done in rows.
  static INLINE void Stream(const Job& job, Size index) {
    const Size h = index % job.horizons, peers = job.columns >> job.paired;
    const Size left = index / job.horizons * kStreamPeers,
               width = std::min(kStreamPeers, peers - left);
    const float decay = job.powers[h * (job.chunk + 1) + 1];
    const float bound = job.bound;
    alignas(64) float sums[kStreamPeers];
    for (Size plane = 0; plane <= job.paired; ++plane) {
      float* state = job.state + h * job.columns + (left << job.paired) + plane;
      for (Size p = 0; p < width; ++p) sums[p] = state[p << job.paired];
      for (Size t = 0, place = plane * peers + left; t < job.events; ++t) {
        const float outer = job.directions[t] * job.directions[t], weight = job.rates[h] * outer;
        const float* __restrict outcomes = job.outcomes + t * job.columns + place;
        float* __restrict scores = job.scores + (t * job.horizons + h) * job.columns + place;
        for (Size p = 0; p < width; ++p)
          scores[p] = outer * sums[p],
          sums[p] = decay * sums[p] + weight * Bounded(outcomes[p], bound);
      }
      for (Size p = 0; p < width; ++p) state[p << job.paired] = sums[p];
    }
  }

  // For a few columns: one matrix, event by event, as the blocks on and above its diagonal.
  static INLINE void Recur(const Job& job, Size index) {
    constexpr Size kSpan = 256;  // events between two visits to arrays that other threads share
    const Size h = index / job.columns, column = index % job.columns, side = Up(job.rank, kLanes);
    const Size place = job.paired ? column % 2 * job.columns / 2 + column / 2 : column;
    thread_local std::vector<float> store;
    float* matrix = Scratch(store, side * (side + kSpan));  // [block of columns, row, lane]
    float *directions = matrix + side * side, scores[kSpan];
    float* state = job.state + h * job.packed * job.columns + column;
    const auto entry = [&](Size i, Size j) -> float& {
      return matrix[(j - j % kLanes) * side + i * kLanes + j % kLanes];
    };
    const auto scale = [](Size i, Size j) { return i == j ? 1.f : float(M_SQRT2); };
    const float decay = job.powers[h * (job.chunk + 1) + 1];
    std::fill_n(matrix, side * (side + kSpan), 0.f);
    for (Size i = 0, d = 0; i < job.rank; ++i)
      for (Size j = i; j < job.rank; ++j)
        entry(i, j) = entry(j, i) = state[d++ * job.columns] / scale(i, j);
    for (Size first = 0; first < job.events; first += kSpan) {
      const Size count = std::min(kSpan, job.events - first);
      for (Size t = 0; t < count; ++t)
        std::memcpy(directions + t * side, job.directions + (first + t) * job.rank, 4 * job.rank);
      for (Size t = 0; t < count; ++t) {
        const float* direction = directions + t * side;
        const float outcome = job.outcomes[(first + t) * job.columns + place];
        const float weight = job.rates[h] * Bounded(outcome, job.bound);
        Vector score = {};
        for (Size j = 0; j < side; j += kLanes) {
          const Vector across = At(direction + j), written = weight * across;
          for (Size top = 0; top <= j; top += kLanes) {
            Vector sums[4] = {};
            float* block = matrix + j * side + top * kLanes;
#pragma GCC unroll 16
            for (int i = 0; i < kLanes; ++i) {
              const Vector old = At(block + i * kLanes);
              const float down = direction[top + i];
              sums[i % 4] += down * old, At(block + i * kLanes) = decay * old + down * written;
            }
            score += (top < j ? 2.f : 1.f) * across * ((sums[0] + sums[1]) + (sums[2] + sums[3]));
          }
        }
        Floats<4>::Vector sum = {};
        for (int lane = 0; lane < kLanes; lane += 4)
          sum += *(Floats<4>::Vector*)((float*)&score + lane);
        scores[t] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
      }
      for (Size t = 0; t < count; ++t)
        job.scores[((first + t) * job.horizons + h) * job.columns + place] = scores[t];
    }
    for (Size i = 0, d = 0; i < job.rank; ++i)
      for (Size j = i; j < job.rank; ++j) state[d++ * job.columns] = entry(i, j) * scale(i, j);
  }
};

using Task = void (*)(const Job&, Size);
struct Tasks {
  Task prepare, advance, stream, recur;
};

#define TASKS(target, ...)                                                       \
  Tasks {                                                                        \
    [](const Job& j, Size i) target { Kernel<__VA_ARGS__>::Prepare(j, i); },     \
        [](const Job& j, Size i) target { Kernel<__VA_ARGS__>::Advance(j, i); }, \
        [](const Job& j, Size i) target { Kernel<__VA_ARGS__>::Stream(j, i); },  \
        [](const Job& j, Size i) target { Kernel<__VA_ARGS__>::Recur(j, i); }    \
  }

Tasks TasksFor([[maybe_unused]] Size lanes) {
#ifdef __x86_64__
  if (lanes == 16) return TASKS(__attribute__((target("avx512f,fma"))), 16, 8);
  if (lanes == 8) return TASKS(__attribute__((target("avx2,fma"))), 8, 6);
#endif
  return TASKS(, 4, 6);
}

// Faulting in a new array of scores, 4 KB at a time, can take longer than computing it.
void AskForHugePages([[maybe_unused]] void* start, [[maybe_unused]] Size bytes) {
#ifdef MADV_HUGEPAGE
  const Size first = Up(reinterpret_cast<intptr_t>(start), 4096);
  if (bytes > 1 << 22) madvise(reinterpret_cast<void*>(first), bytes - 8192, MADV_HUGEPAGE);
#endif
}

ffi::Error Replay(ffi::ThreadPool pool, Array state, Array directions, Array outcomes, Array decays,
                  Array rates, ffi::Result<Array> after, ffi::Result<Array> scores, Size lanes,
                  float bound) {
  const auto shape = state.dimensions().last(3), given = directions.dimensions().last(2);
  const Size events = given[0], each = shape[0] * shape[1] * shape[2];
  Job job{shape[0], shape[1], shape[2], given[1], outcomes.dimensions().last(2)[0] == 2};
  job.chunk = job.packed < 1000 ? kLongestChunk / 2 : kLongestChunk;
  job.bound = bound;
  job.pitch = Up(job.packed + kSlack, 32) + 16;
  const Size flops = 4 * (each + 16 * shape[0] * shape[2]) * events;
  const Size threads = std::clamp<Size>(flops / kThreadFlops, 1, pool.num_threads());
  const Size even = job.columns * job.horizons / (threads == 1 ? 1 : 4 * threads);
  job.panel = Up(std::clamp<Size>(std::min(kPanelFloats / job.packed, even) - 31, 1, 256), 32);
  const bool few = job.columns < kFewColumns || job.rank == 1;
  const Size group = few ? events : Up(std::min(kGroupFloats / job.pitch, events), job.chunk);

  thread_local std::vector<float> store;
  const Size rows = few ? 0 : group, powers = Up(job.horizons * (job.chunk + 1), 16);
  job.powers = Scratch(store, powers + rows * (job.pitch + job.horizons * job.chunk));
  job.outers = job.powers + powers, job.between = job.outers + rows * job.pitch;
  AskForHugePages(scores->untyped_data(), scores->size_bytes());
  if (after->typed_data() != state.typed_data())
    std::copy_n(state.typed_data(), state.element_count(), after->typed_data());

  const Tasks tasks = TasksFor(lanes);
  for (Size b = 0; b * each < Size(state.element_count()); ++b) {
    job.state = after->typed_data() + b * each, job.rates = rates.typed_data() + b * job.horizons;
    for (Size i = 0; i < job.horizons * (job.chunk + 1); ++i) {
      const Size h = i / (job.chunk + 1), k = i % (job.chunk + 1);
      job.powers[i] = std::pow(decays.typed_data()[b * job.horizons + h], float(k));
    }
    for (Size first = 0; first < events; first += group) {
      const Size row = b * events + first;
      job.events = std::min(group, events - first);
      job.directions = directions.typed_data() + row * job.rank;
      job.outcomes = outcomes.typed_data() + row * job.columns;
      job.scores = scores->typed_data() + row * job.horizons * job.columns;
      const auto share = [&](Task task, Size count) { Share(pool, threads, task, job, count); };
      if (job.rank == 1) {
        share(tasks.stream, job.horizons * Parts(job.columns >> job.paired, kStreamPeers));
      } else if (few) {
        share(tasks.recur, job.horizons * job.columns);
      } else {
        share(tasks.prepare, Parts(job.events, job.chunk));
        share(tasks.advance, job.horizons * Parts(job.columns, job.panel));
      }
    }
  }
  return ffi::Error::Success();
}
}  // namespace

extern "C" int sigmamem_widest_lanes() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(sigmamem_replay, Replay,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Ret<Array>()
                                  .Ret<Array>()
                                  .Attr<Size>("lanes")
                                  .Attr<float>("bound"));
