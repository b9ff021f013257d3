// Takes tiles of 4×4 pixels, and kernels, into the 36 matrices of Winograd's algorithm and back.

// The 36 transformed matrices of a block of tiles, or of a kernel.
struct Matrices {
  // `count` sets of them, one after another.
  INLINE Matrices(Slot slot, Index rows, Index columns, Index count = 1)
      : pitch(Pitch(columns)), size(Pitch(rows * pitch)), data(Scratch(slot, count * 36 * size)) {}

  INLINE float* At(Index matrix) const { return data + matrix * size; }
  INLINE Grid Across(Index row, Index column) const {
    return {data + row * pitch + column, 6 * size, size};
  }
  INLINE Matrices Set(Index number) const {
    Matrices set = *this;
    set.data = At(36 * number);
    return set;
  }

  Index pitch, size;
  float* data;
};

INLINE Index Tiles(Index pixels) { return (pixels + 3) / 4; }

// The bits of those of `size` pixels from `first` on that lie in `[0, end)`.
INLINE unsigned Inside(Index first, Index size, Index end) {
  return ((1u << std::min(size, end - first)) - 1) & (first < 0 ? ~1u : ~0u);
}

// Transforms `count` tiles from `first` on into the rows of `matrices`, or, for `Sums`, back.
template <class Transform>
void TransformTiles(const Problem& p, const float* images, Index channels, const Slice slice,
                    Index first, Index count, const Matrices matrices) {
  constexpr bool kBack = Transform::kOut == 4;
  constexpr Index kSide = kBack ? 4 : Transform::kIn, kMargin = (kSide - 4) / 2;
  const Index across = Tiles(p.width), down = Tiles(p.height), line = p.width * channels;
  Index x = first % across, y = first / across % down, n = first / across / down;
  float* array = const_cast<float*>(images);
  for (Index tile = 0; tile < count; ++tile) {
    const Index top = 4 * y - kMargin, left = 4 * x - kMargin;
    const Index corner = (n * p.height + top) * line + left * channels + slice.first;
    const unsigned rows = Inside(top, kSide, p.height), columns = Inside(left, kSide, p.width);
    for (Index c = 0; c < slice.count; c += kLanes) {
      const auto transform = [&](auto pixels) __attribute__((always_inline)) {
        if constexpr (kBack)
          Along2Axes<Transform>(matrices.Across(tile, c), pixels);
        else
          Along2Axes<Transform>(pixels, matrices.Across(tile, c));
      };
      if (c + kLanes > slice.count)
        transform(Window<false>{array, corner + c, line, channels, slice.count - c, rows, columns});
      else if ((rows & columns) == (1u << kSide) - 1)
        transform(Grid{array + corner + c, line, channels});
      else
        transform(Window<true>{array, corner + c, line, channels, kLanes, rows, columns});
    }
    if (kBack && (x + 1 == across || tile + 1 == count)) {
      const Index begin = 4 * std::max<Index>(0, x - tile), end = std::min(left + 4, p.width);
      for (Index row = top; row < std::min(top + 4, p.height); ++row)
        Finish(p.then, array, channels, slice, (n * p.height + row) * p.width + begin, end - begin);
    }
    if (++x == across) x = 0, ++y;
    if (y == down) y = 0, ++n;
  }
}

// The nine taps of a vector of output channels.
INLINE Window<false> TapsOf(const Problem& p, const float* kernel, Index input, Index output) {
  const Index tap = p.inputs * p.outputs, corner = input * p.outputs + output;
  return {const_cast<float*>(kernel), corner, 3 * tap, tap, p.outputs - output, 7, 7};
}

void TransformKernel(const Problem& p, const float* kernel, const Slice in, const Slice out,
                     const Matrices taps) {
  for (Index i = 0; i < in.count; ++i)
    for (Index o = 0; o < out.count; o += kLanes)
      Along2Axes<Taps>(TapsOf(p, kernel, in.first + i, out.first + o), taps.Across(i, o));
}

// The same for a kernel that is stored mirrored, with its inputs and outputs swapped.
void TransformMirrored(const Problem& p, const float* kernel, const Slice in, const Slice out,
                       const Matrices taps) {
  alignas(64) float square[9][kLanes][kLanes];
  for (Index o = 0; o < out.count; o += kLanes)
    for (Index i = 0; i < in.count; i += kLanes) {
      for (Index t = 0; t < 9; ++t)
        Transpose(kernel + ((8 - t) * p.outputs + out.first + o) * p.inputs + in.first + i,
                  p.inputs, out.count - o, in.count - i, square[t][0], kLanes);
      for (Index row = 0; row < std::min<Index>(kLanes, in.count - i); ++row)
        Along2Axes<Taps>(
            Grid{&square[0][0][0] + row * kLanes, 3 * kLanes * kLanes, kLanes * kLanes},
            taps.Across(i + row, o));
    }
}

// Sets a part of a kernel's gradient from its matrices, or adds to it.
void TransformBack(const Problem& p, const Matrices taps, const Slice in, const Slice out,
                   bool accumulate, float* kernel) {
  struct Sum {
    Window<false> window;
    bool accumulate;
    INLINE void Set(int i, int j, Vector v) const {
      window.Set(i, j, accumulate ? window.Get(i, j) + v : v);
    }
  };
  for (Index i = 0; i < in.count; ++i)
    for (Index o = 0; o < out.count; o += kLanes)
      Along2Axes<TapsTransposed>(taps.Across(i, o),
                                 Sum{TapsOf(p, kernel, in.first + i, out.first + o), accumulate});
}
