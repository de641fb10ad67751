// Depthwise convolutions with square filters, in all three passes. A thread has a few channels of a strip that is a
// few pixels wide, and walks down it. Its filters stay in registers, and so do the rows of the result that the next
// row of the image still adds to, so each row is read once.
//
// The walk goes in steps. With a stride of S, a step reads S rows and completes one; for the gradient of the data it
// reads one and completes S. Either way Reach = ceil(Taps / S) steps meet in a result. Columns go in the same steps.
#include "depthwise.cuh"

constexpr int kThreads = 128;

template <typename T, int Taps, int Stride, bool Backward>
struct Walk {
  static constexpr int N = Taps == 3 ? 8 / sizeof(T) : 2;  // channels of a thread
  static constexpr int kReach = (Taps + Stride - 1) / Stride, kSteps = 4 / Stride;  // kSteps is across a strip
  // The rows that a step reads and completes, and the columns that a strip reads.
  static constexpr int kIn = Backward ? 1 : Stride, kOut = Backward ? Stride : 1;
  static constexpr int kColumns = (kSteps - 1) * kIn + (Backward ? kReach : Taps);

  const Depthwise& p;
  int lane, worker, workers, first_channel, channel;

  DEVICE Walk(const Depthwise& p)
      : p(p),
        lane(threadIdx.x % p.lanes),
        worker(threadIdx.x / p.lanes),
        workers(blockDim.x / p.lanes),
        first_channel(blockIdx.x * p.lanes * N),
        channel(first_channel + lane * N) {}

  // tap joins a step's row `in` with row `out` of the step `back` steps before. A result of Taps or more is none.
  static DEVICE constexpr int tap(int back, int in, int out) {
    return Backward ? (kReach - 1 - back) * Stride + out : back * Stride + in;
  }

  // Strip is where a thread is. Its result's steps are [first, end), from column step `across`.
  struct Strip {
    i64 image;
    int first, end, across;
  };

  template <typename F>
  DEVICE void each_strip(F f) const {
    if (channel >= p.channels) return;
    ROLLED for (u32 i = blockIdx.y * workers + worker; i < p.strips.size; i += gridDim.y * workers) {
      Digits at = p.strips.digits(i);
      int first = at.d[1] * p.band_steps;
      f(Strip{at.d[0], first, min(p.steps, first + p.band_steps), int(at.d[2]) * kSteps});
    }
  }

  // like_result gives a strip's rows in an array that has the shape of the convolution's result.
  DEVICE Lines<T, N> like_result(const void* data, Strip s) const {
    return {data, s.image, p.out_height, p.out_width, p.channels, p.out_left + s.across * kOut, channel};
  }

  // down calls f with each step, its rows of the source, and whether any is inside the image. It loads one step ahead,
  // and prefetches the one after. Four lanes share the 32 bytes that a prefetch brings, so each asks for another column.
  template <typename F>
  DEVICE void down(Strip s, F f) const {
    Lines<T, N> source(p.source, s.image, p.height, p.width, p.channels, p.left + s.across * kIn, channel);
    int end = s.end + kReach - 1;
    Pack<T, N> next[kIn][kColumns];
    auto fetch = [&](int step) {
      UNROLL for (int r = 0; r < kIn; r++) {
        auto line = source.row(p.top + step * kIn + r, step < end);
        UNROLL for (int c = 0; c < kColumns; c++) next[r][c] = line.read(c);
        source.row(p.top + (step + 1) * kIn + r, step + 1 < end).fetch_ahead(kColumns - 1 - lane % (kSteps * kIn));
      }
    };
    fetch(s.first);
    ROLLED for (int step = s.first; step < end; step++) {
      float rows[kIn][kColumns][N];
      UNROLL for (int r = 0; r < kIn; r++)
        UNROLL for (int c = 0; c < kColumns; c++)
          UNROLL for (int e = 0; e < N; e++) rows[r][c][e] = next[r][c][e];
      fetch(step + 1);
      f(step, rows, u32(p.top + step * kIn + kIn - 1) < p.height + kIn - 1);
    }
  }
};

template <typename T, int Taps, int Stride, bool Backward>
DEVICE void depthwise(const Depthwise& p) {
  using W = Walk<T, Taps, Stride, Backward>;
  constexpr int N = W::N, kArea = Taps * Taps, kWidth = W::kSteps * W::kOut;
  W w(p);
  // A thread's filters are neighbours in memory, so they are read coalesced by way of shared memory.
  __shared__ T staged[32 * N * kArea];
  int count = min(p.lanes * N, p.channels - w.first_channel) * kArea;
  UNROLL_BY(8) for (int i = threadIdx.x; i < count; i += blockDim.x)
    staged[i] = ((const T*)p.other)[w.first_channel * kArea + i];
  __syncthreads();
  float weights[kArea][N], bias[N];
  UNROLL for (int e = 0; e < N; e++) {
    bias[e] = !Backward && p.bias && w.channel < p.channels ? p.bias[w.channel + e] : 0;
    UNROLL for (int i = 0; i < kArea; i++) weights[i][e] = float(staged[(w.lane * N + e) * kArea + i]);
  }

  w.each_strip([&](typename W::Strip s) {
    auto target = w.like_result(p.target, s);
    // sums[back] is the result of the step that was so many steps ago.
    float sums[W::kReach][W::kOut][kWidth][N] = {};
    w.down(s, [&](int step, const float(&rows)[W::kIn][W::kColumns][N], bool inside) {
      auto advance = [&](bool adds) {
        UNROLL for (int back = W::kReach - 1; back >= 0; back--)
          UNROLL for (int i = 0; i < W::kOut * kWidth * N; i++) {
            int y = i / N / kWidth, x = i / N % kWidth, e = i % N;
            float sum = back ? sums[back - 1][y][x][e] : bias[e];
            UNROLL for (int j = 0; j < W::kIn * W::kReach * W::kIn; j++) {
              int in = j / (W::kReach * W::kIn), c = j % (W::kReach * W::kIn);
              int r = W::tap(back, in, y), t = W::tap(c / W::kIn, c % W::kIn, x % W::kOut);
              if (adds && r < Taps && t < Taps) sum += rows[in][x / W::kOut * W::kIn + c][e] * weights[r * Taps + t][e];
            }
            sums[back][y][x][e] = sum;
          }
      };
      Taps == 3 || inside ? advance(true) : advance(false);

      int done = step - (W::kReach - 1);
      if (done < s.first) return;
      UNROLL for (int y = 0; y < W::kOut; y++) {
        auto line = target.row(p.out_top + done * W::kOut + y), addends = line;
        auto& pixels = sums[W::kReach - 1][y];
        if (!Backward && p.add) {
          addends.first += (const T*)p.add - (const T*)p.target;
          UNROLL for (int x = 0; x < kWidth; x++) {
            Pack<T, N> addend = addends.read(x);
            UNROLL for (int e = 0; e < N; e++) pixels[x][e] += addend[e];
          }
        }
        if (!Backward && p.activation)
          UNROLL for (auto& pixel : pixels) activate(p.activation, pixel);
        UNROLL for (int x = 0; x < kWidth; x++) line.write(x, pixels[x]);
      }
    });
  });
}

// depthwise_filter walks as the forward pass does, with the last rows of dy in place of its sums.
template <typename T, int Taps, int Stride>
DEVICE void depthwise_filter(const Depthwise& p) {
  using W = Walk<T, Taps, Stride, false>;
  constexpr int N = W::N;
  W w(p);
  float sums[Taps][Taps][N] = {};
  w.each_strip([&](typename W::Strip s) {
    float above[W::kReach][W::kSteps][N] = {};
    Pack<T, N> next[W::kSteps];
    auto dy = w.like_result(p.other, s);
    auto fetch = [&](int step) {
      auto line = dy.row(step, step < s.end);
      UNROLL for (int x = 0; x < W::kSteps; x++) next[x] = line.read(x);
      dy.row(step + 1, step + 1 < s.end).fetch_ahead(w.lane % W::kSteps);
    };
    fetch(s.first);
    w.down(s, [&](int step, const float(&rows)[W::kIn][W::kColumns][N], bool inside) {
      UNROLL for (int back = W::kReach - 1; back >= 0; back--)
        UNROLL for (int x = 0; x < W::kSteps; x++)
          UNROLL for (int e = 0; e < N; e++) above[back][x][e] = back ? above[back - 1][x][e] : next[x][e];
      fetch(step + 1);
      if (!inside) return;
      UNROLL for (int x = 0; x < W::kSteps; x++)
        UNROLL for (int r = 0; r < Taps; r++)
          UNROLL for (int t = 0; t < Taps; t++)
            UNROLL for (int e = 0; e < N; e++)
              sums[r][t][e] += rows[r % Stride][x * Stride + t][e] * above[r / Stride][x][e];
    });
  });

  // The block's workers add up their sums, a row of taps at a time.
  __shared__ float partial[kThreads * N * Taps];
  int count = min(p.lanes * N, p.channels - w.first_channel) * Taps;
  float* share = (float*)p.target + blockIdx.y * p.share_stride + w.first_channel * Taps * Taps;
  UNROLL for (int r = 0; r < Taps; r++) {
    __syncthreads();
    UNROLL for (int i = 0; i < N * Taps; i++) partial[threadIdx.x * N * Taps + i] = sums[r][i % Taps][i / Taps];
    __syncthreads();
    ROLLED for (int i = threadIdx.x; i < count; i += blockDim.x) {
      float sum = 0;
      ROLLED for (int other = 0; other < w.workers; other++) sum += partial[other * p.lanes * N * Taps + i];
      share[(i / Taps * Taps + r) * Taps + i % Taps] = sum;
    }
  }
}

// Blocks and FilterBlocks are how many fit a multiprocessor. The table in conv_depthwise.go lists the same kernels.
#define DEPTHWISE_KERNEL(pass, Taps, Stride, Blocks, function, ...)                   \
  KERNEL(depthwise_##pass##_##Taps##_##Stride##_f32, Depthwise, kThreads, Blocks) {   \
    function<float, __VA_ARGS__>(a);                                                  \
  }                                                                                   \
  KERNEL(depthwise_##pass##_##Taps##_##Stride##_bf16, Depthwise, kThreads, Blocks) {  \
    function<bf16, __VA_ARGS__>(a);                                                   \
  }
#define DEPTHWISE(Taps, Stride, Blocks, FilterBlocks)                             \
  DEPTHWISE_KERNEL(forward, Taps, Stride, Blocks, depthwise, Taps, Stride, false) \
  DEPTHWISE_KERNEL(data, Taps, Stride, Blocks, depthwise, Taps, Stride, true)     \
  DEPTHWISE_KERNEL(filter, Taps, Stride, FilterBlocks, depthwise_filter, Taps, Stride)

DEPTHWISE(3, 1, 4, 3)
DEPTHWISE(3, 2, 4, 4)
DEPTHWISE(5, 1, 3, 3)
DEPTHWISE(5, 2, 3, 3)
DEPTHWISE(7, 1, 2, 2)
