// Weighted moments on a CPU, in one pass over the inputs. `moments.py` defines them.
//
//   weights, target, and each signal [events, peers]    centres [events, signals]
//   sums [events, terms + 1, terms], where the terms are the centred signals and then 1
//
// The last row of `sums` holds the products with the target. Any leading axes count as events.

#include "fused.h"

namespace {
constexpr Size kTile = 256;  // peers whose terms stay in a core's L1 cache

struct Moments {
  Size peers, terms;
  const float *weights, *target, *centres;
  const float* const* signals;
  float* sums;
};

template <int kLanes>
INLINE void OfEvent(const Moments& job, Size event) {
  using Vector = typename Floats<kLanes>::Vector;
  const Size terms = job.terms, pairs = (terms + 1) * terms;
  thread_local std::vector<float> store;
  float* plain = Scratch(store, (2 * terms + 1) * kTile + pairs * kLanes);
  float* weighted = plain + terms * kTile;  // each term times the weights, and then the target
  Vector* totals = (Vector*)(weighted + (terms + 1) * kTile);
  std::fill_n((float*)totals, pairs * kLanes, 0.f);

  for (Size first = 0; first < job.peers; first += kTile) {
    const Size count = std::min(kTile, job.peers - first), place = event * job.peers + first;
    const float* __restrict weights = job.weights + place;
    if (count < kTile) std::fill_n(plain, (2 * terms + 1) * kTile, 0.f);
    for (Size i = 0; i + 1 < terms; ++i) {
      const float centre = job.centres[event * (terms - 1) + i];
      const float* __restrict signal = job.signals[i] + place;
      float* __restrict term = plain + i * kTile;
      float* __restrict scaled = weighted + i * kTile;
      for (Size p = 0; p < count; ++p) {
        term[p] = signal[p] - centre;
        scaled[p] = term[p] * weights[p];
      }
    }
    std::fill_n(plain + (terms - 1) * kTile, count, 1.f);
    std::copy_n(weights, count, weighted + (terms - 1) * kTile);
    std::copy_n(job.target + place, count, weighted + terms * kTile);

    for (Size i = 0; i <= terms; ++i)
      for (Size j = 0; j < std::min(i + 1, terms); ++j) {
        const Vector* left = (Vector*)(weighted + i * kTile);
        const Vector* right = (Vector*)(plain + j * kTile);
        Vector sums[4] = {};
#pragma GCC unroll 64
        for (Size v = 0; v < kTile / kLanes; ++v) sums[v % 4] += left[v] * right[v];
        totals[i * terms + j] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
      }
  }

  float* sums = job.sums + event * pairs;
  for (Size i = 0; i <= terms; ++i)
    for (Size j = 0; j < std::min(i + 1, terms); ++j) {
      float sum = 0;
      for (int lane = 0; lane < kLanes; ++lane) sum += totals[i * terms + j][lane];
      sums[i * terms + j] = sum;
      if (i < terms) sums[j * terms + i] = sum;
    }
}

using Task = void (*)(const Moments&, Size);

Task TaskFor([[maybe_unused]] Size lanes) {
#ifdef __x86_64__
  if (lanes == 16)
    return [](const Moments& j, Size t) __attribute__((target("avx512f,fma"))) { OfEvent<16>(j, t); };
  if (lanes == 8)
    return [](const Moments& j, Size t) __attribute__((target("avx2,fma"))) { OfEvent<8>(j, t); };
#endif
  return [](const Moments& j, Size t) { OfEvent<4>(j, t); };
}

ffi::Error Sum(ffi::ThreadPool pool, Array weights, Array target, Array centres,
               ffi::RemainingArgs rest, ffi::Result<Array> sums, Size lanes) {
  std::vector<const float*> signals;
  for (size_t i = 0; i < rest.size(); ++i) signals.push_back(rest.get<Array>(i)->typed_data());
  const Size peers = weights.dimensions().back(), terms = signals.size() + 1;
  const Size cells = weights.element_count();
  const Moments job{peers,          terms,
                    weights.typed_data(), target.typed_data(), centres.typed_data(),
                    signals.data(), sums->typed_data()};
  const Size threads = std::clamp<Size>(cells * terms * terms / kThreadFlops, 1, pool.num_threads());
  Share(pool, threads, TaskFor(lanes), job, cells / peers);
  return ffi::Error::Success();
}
}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(sigmamem_moments, Sum,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .Arg<Array>()
                                  .RemainingArgs()
                                  .Ret<Array>()
                                  .Attr<Size>("lanes"));
