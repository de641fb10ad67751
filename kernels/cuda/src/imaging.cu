// Pooling and resizing of channels-last images. A thread makes N channels of one
// pixel. Gradients gather from the outputs that read a pixel, so need no atomics.
#include "block.cuh"
#include "strided.cuh"

constexpr int kThreads = 256;

// The height or the width.
struct Axis {
  int in, out;  // The sizes of x and y.
  int size, stride, padding, unused;

  // The part of x that window o covers.
  DEVICE int start(int o) const { return max(o * stride - padding, 0); }
  DEVICE int end(int o) const { return min(o * stride - padding + size, in); }

  // The windows that cover position i.
  DEVICE int first_window(int i) const { return i + padding < size ? 0 : (i + padding - size) / stride + 1; }
  DEVICE int end_window(int i) const { return min((i + padding) / stride + 1, out); }

  DEVICE int nearest(int o) const { return min((int)__fmul_rn(o, __fdiv_rn(in, out)), in - 1); }

  // The first output whose nearest source is i or later. Rounding may move it from where exact arithmetic has it.
  DEVICE int first_nearest(int i) const {
    int o = scaled((i64)i * out + in - 1, in);
    while (o > 0 && nearest(o - 1) >= i) o--;
    while (o < out && nearest(o) < i) o++;
    return o;
  }

  // Output o blends positions lower and upper, the latter by weight.
  struct Blend {
    int lower, upper;
    float weight;
  };

  DEVICE Blend blend(int o) const {
    i64 lower = max((2 * (i64)o + 1) * in - out, (i64)0);
    const i64 rest = take_digit(lower, 2 * (i64)out);
    return {(int)lower, min((int)lower + 1, in - 1), (float)rest / (2.f * out)};
  }

  // The first output whose lower position is i or later.
  DEVICE int first_blend(int i) const { return i <= 0 ? 0 : min(scaled((2 * (i64)i + 1) * out + in - 1, 2 * (i64)in), out); }

  DEVICE float share(int o, int i) const {
    const Blend b = blend(o);
    return (b.lower == i ? 1.f - b.weight : 0.f) + (b.upper == i ? b.weight : 0.f);
  }

  static DEVICE int scaled(i64 numerator, i64 denominator) {
    take_digit(numerator, denominator);
    return (int)numerator;
  }
};

struct ImagingArgs {
  void* dst;
  const void *x, *dy;
  i64 count, channels;  // count is of threads.
  Axis h, w;
  int fancy;     // Max pooling, or bilinear resizing.
  float weight;  // Of each pixel in a window.
};

// A thread's pixel, and its channels of the same image in x and dy.
template <class T, int N>
struct Pixel {
  const ImagingArgs& a;
  i64 image;
  int channel, row, column;
  float value[N] = {};

  DEVICE Pixel(const ImagingArgs& a, int height, int width) : a(a), image(global_thread()) {
    channel = (int)take_digit(image, a.channels / N) * N;
    column = (int)take_digit(image, width);
    row = (int)take_digit(image, height);
  }

  // Tells apart the pixels of a window.
  DEVICE int place(int i, int j) const { return (int)((u32)i * a.w.size + j); }
  DEVICE i64 offset_in(int i, int j) const { return ((image * a.h.in + i) * a.w.in + j) * a.channels + channel; }
  DEVICE Pack<T, N> x(int i, int j) const { return load<N>(static_cast<const T*>(a.x) + offset_in(i, j)); }
  DEVICE Pack<T, N> dy(int i, int j) const {
    return load<N>(static_cast<const T*>(a.dy) + ((image * a.h.out + i) * a.w.out + j) * a.channels + channel);
  }
  DEVICE void add(Pack<T, N> pack, float weight) { EACH(c, N) value[c] += pack[c] * weight; }
  DEVICE void write() const { store(static_cast<T*>(a.dst) + global_thread() * N, value); }

  // Finds the maximum of window (p, q), and its place.
  DEVICE void find_maximum(int p, int q, float (&best)[N], int (&places)[N]) const {
    EACH(c, N) best[c] = -infinity(), places[c] = place(a.h.start(p), a.w.start(q));
    for (int i = a.h.start(p); i < a.h.end(p); i++) {
#pragma unroll 2
      for (int j = a.w.start(q); j < a.w.end(q); j++) {
        const auto pack = x(i, j);
        EACH(c, N) if (pack[c] > best[c] || pack[c] != pack[c]) best[c] = pack[c], places[c] = place(i, j);
      }
    }
  }
};

template <class T, int N>
DEVICE void pool(const ImagingArgs& a) {
  if (global_thread() >= a.count) return;
  Pixel<T, N> y(a, a.h.out, a.w.out);
  if (a.fancy) {
    int unused[N];
    y.find_maximum(y.row, y.column, y.value, unused);
    return y.write();
  }
  for (int i = a.h.start(y.row); i < a.h.end(y.row); i++) {
#pragma unroll 2
    for (int j = a.w.start(y.column); j < a.w.end(y.column); j++) y.add(y.x(i, j), a.weight);
  }
  y.write();
}

template <class T, int N>
DEVICE void pool_backward(const ImagingArgs& a) {
  if (global_thread() >= a.count) return;
  Pixel<T, N> dx(a, a.h.in, a.w.in);
  const int p_end = a.h.end_window(dx.row), q_first = a.w.first_window(dx.column), q_end = a.w.end_window(dx.column);
  for (int p = a.h.first_window(dx.row); p < p_end; p++) {
#pragma unroll 1
    for (int q = q_first; q < q_end; q++) {
      const auto dy = dx.dy(p, q);
      if (!a.fancy) {
        dx.add(dy, a.weight);
        continue;
      }
      float best[N];
      int places[N];
      dx.find_maximum(p, q, best, places);
      EACH(c, N) if (places[c] == dx.place(dx.row, dx.column)) dx.value[c] += dy[c];
    }
  }
  dx.write();
}

template <class T, int N>
DEVICE void resize(const ImagingArgs& a) {
  if (global_thread() >= a.count) return;
  Pixel<T, N> y(a, a.h.out, a.w.out);
  if (!a.fancy) {
    static_cast<Pack<T, N>*>(a.dst)[global_thread()] = y.x(a.h.nearest(y.row), a.w.nearest(y.column));
    return;
  }
  const Axis::Blend h = a.h.blend(y.row), w = a.w.blend(y.column);
  EACH(i, 2) EACH(j, 2) {
    y.add(y.x(i ? h.upper : h.lower, j ? w.upper : w.lower), (i ? h.weight : 1.f - h.weight) * (j ? w.weight : 1.f - w.weight));
  }
  y.write();
}

template <class T, int N>
DEVICE void resize_backward(const ImagingArgs& a) {
  if (global_thread() >= a.count) return;
  Pixel<T, N> dx(a, a.h.in, a.w.in);
  auto first = [&](const Axis& axis, int i) { return a.fancy ? axis.first_blend(i - 1) : axis.first_nearest(i); };
  auto end = [&](const Axis& axis, int i) { return a.fancy ? axis.first_blend(i + 1) : axis.first_nearest(i + 1); };
  const int p_end = end(a.h, dx.row), q_first = first(a.w, dx.column), q_end = end(a.w, dx.column);
  for (int p = first(a.h, dx.row); p < p_end; p++) {
    if (a.fancy) {
#pragma unroll 1
      for (int q = q_first; q < q_end; q++) dx.add(dx.dy(p, q), a.h.share(p, dx.row) * a.w.share(q, dx.column));
    } else {
#pragma unroll 2
      for (int q = q_first; q < q_end; q++) dx.add(dx.dy(p, q), 1.f);
    }
  }
  dx.write();
}

// Fills a window of dst from one pixel of dy, where windows tile the image. That is
// the gradient of pooling, and enlarging by a whole factor too.
template <class T, int N>
DEVICE void unpool(const ImagingArgs& a) {
  if (global_thread() >= a.count) return;
  Pixel<T, N> y(a, a.h.out, a.w.out);
  const auto dy = y.dy(y.row, y.column);
  float best[N];
  int place[N] = {};
  if (a.fancy) y.find_maximum(y.row, y.column, best, place);
  for (int i = a.h.start(y.row); i < a.h.end(y.row); i++) {
#pragma unroll 1
    for (int j = a.w.start(y.column); j < a.w.end(y.column); j++) {
      EACH(c, N) y.value[c] = !a.fancy || place[c] == y.place(i, j) ? dy[c] * a.weight : 0.f;
      store(static_cast<T*>(a.dst) + y.offset_in(i, j), y.value);
    }
  }
}

PACKED_KERNELS(unpool, ImagingArgs, kThreads)
PACKED_KERNELS(pool, ImagingArgs, kThreads)
PACKED_KERNELS(pool_backward, ImagingArgs, kThreads)
PACKED_KERNELS(resize, ImagingArgs, kThreads)
PACKED_KERNELS(resize_backward, ImagingArgs, kThreads)
