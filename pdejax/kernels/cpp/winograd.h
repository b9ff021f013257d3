// Winograd's algorithm, for stride 1. It takes a quarter of the direct algorithm's products.
//
// The images are cut into tiles of 4×4 pixels. A block of tiles is transformed into 36 matrices,
// with a row for each tile and a column for each channel, and each meets its own kernel matrix.

namespace winograd {

// The 36 transformed matrices of a block of tiles, or of a kernel.
struct Matrices {
  Matrices(Index rows, Index columns) : pitch(Pitch(columns)), size(Pitch(rows * pitch)) {}

  float* At(Index matrix) const { return data + matrix * size; }
  Grid Across(Index row, Index column) const {
    return {data + row * pitch + column, 6 * size, size};
  }

  Index pitch, size;
  float* data = nullptr;
};

INLINE Matrices InScratch(Slot slot, Index rows, Index columns) {
  Matrices matrices(rows, columns);
  matrices.data = Scratch(slot, 36 * matrices.size);
  return matrices;
}

INLINE Index Tiles(Index pixels) { return (pixels + 3) / 4; }

// Narrow blocks stay in the first cache. Wide ones must be long, to repay reading their kernel.
INLINE Index BlockSize(const Problem& p) {
  const Index channels = std::max(p.inputs, p.outputs);
  return channels <= 16 ? 16 : channels <= 64 ? 32 : 64;
}

// The bits of those of `size` pixels from `first` on that lie in `[0, end)`.
INLINE unsigned Inside(Index first, Index size, Index end) {
  return ((1u << std::min(size, end - first)) - 1) & (first < 0 ? ~1u : ~0u);
}

// Transforms `count` tiles from `first` on into the rows of `matrices`, or, for `Sums`, back.
template <class Transform>
void TransformTiles(const Problem& p, const float* images, Index channels, Index first, Index count,
                    const Matrices& matrices) {
  constexpr bool kBack = Transform::kOut == 4;
  constexpr Index kSide = kBack ? 4 : Transform::kIn, kMargin = (kSide - 4) / 2;
  const Index across = Tiles(p.width), down = Tiles(p.height), line = p.width * channels;
  Index x = first % across, y = first / across % down, n = first / across / down;
  float* array = const_cast<float*>(images);
  for (Index tile = 0; tile < count; ++tile) {
    const Index top = 4 * y - kMargin, left = 4 * x - kMargin;
    const Index corner = (n * p.height + top) * line + left * channels;
    const unsigned rows = Inside(top, kSide, p.height), columns = Inside(left, kSide, p.width);
    for (Index c = 0; c < channels; c += kLanes) {
      const auto transform = [&](auto pixels) __attribute__((always_inline)) {
        if constexpr (kBack)
          Along2Axes<Transform>(matrices.Across(tile, c), pixels);
        else
          Along2Axes<Transform>(pixels, matrices.Across(tile, c));
      };
      if (c + kLanes > channels)
        transform(Window<false>{array, corner + c, line, channels, channels - c, rows, columns});
      else if ((rows & columns) == (1u << kSide) - 1)
        transform(Grid{array + corner + c, line, channels});
      else
        transform(Window<true>{array, corner + c, line, channels, kLanes, rows, columns});
    }
    if (++x == across) x = 0, ++y;
    if (y == down) y = 0, ++n;
  }
}

// The nine taps of a vector of output channels.
INLINE Window<false> TapsOf(const Problem& p, const float* kernel, Index input, Index output) {
  const Index tap = p.inputs * p.outputs;
  return {const_cast<float*>(kernel), input * p.outputs + output, 3 * tap, tap, p.outputs - output,
          7, 7};
}

void Output(const Problem& p, const float* images, const float* kernel, float* output,
            const Workers& workers) {
  const Matrices taps = InScratch(kKernel, p.inputs, p.outputs);
  for (Index i = 0; i < p.inputs; ++i)
    for (Index o = 0; o < p.outputs; o += kLanes)
      Along2Axes<Taps>(TapsOf(p, kernel, i, o), taps.Across(i, o));

  const Index total = p.batch * Tiles(p.height) * Tiles(p.width), block = BlockSize(p);
  workers.run([&](Index part) {
    const Matrices pixels = InScratch(kLeft, block, p.inputs);
    const Matrices sums = InScratch(kRight, block, p.outputs);
    const Index end = Share(total, part + 1, workers);
    for (Index first = Share(total, part, workers); first < end; first += block) {
      const Index count = std::min(block, end - first);
      TransformTiles<Pixels>(p, images, p.inputs, first, count, pixels);
      for (Index m = 0; m < 36; ++m)
        Multiply({pixels.At(m), pixels.pitch, 1, taps.At(m), taps.pitch, sums.At(m), sums.pitch,
                  p.inputs, false},
                 count, p.outputs);
      TransformTiles<Sums>(p, output, p.outputs, first, count, sums);
    }
  });
}

// The transpose in the image is a convolution by the kernel, mirrored and with its sides swapped.
void Image(const Problem& p, const float* kernel, const float* output, float* images,
           const Workers& workers) {
  const Index tap = p.inputs * p.outputs;
  float* mirrored = Scratch(kPartials, 9 * tap);
  for (Index t = 0; t < 9; ++t)
    for (Index first = 0; first < p.inputs; first += 16)
      for (Index o = 0; o < p.outputs; ++o)
        for (Index i = first; i < std::min(first + 16, p.inputs); ++i)
          mirrored[(8 - t) * tap + o * p.inputs + i] = kernel[t * tap + i * p.outputs + o];
  Problem swapped = p;
  std::swap(swapped.inputs, swapped.outputs);
  Output(swapped, output, mirrored, images, workers);
}

void Kernel(const Problem& p, const float* images, const float* output, float* kernel,
            const Workers& workers) {
  Matrices taps(p.inputs, p.outputs);
  taps.data = Scratch(kPartials, workers.parts * 36 * taps.size);
  const Index total = p.batch * Tiles(p.height) * Tiles(p.width), block = BlockSize(p);
  workers.run([&](Index part) {
    const Matrices pixels = InScratch(kLeft, block, p.inputs);
    const Matrices sums = InScratch(kRight, block, p.outputs);
    const Index begin = Share(total, part, workers), end = Share(total, part + 1, workers);
    // A part without tiles still takes one empty product, which sets its sums to zero.
    for (Index first = begin; first < end || first == begin; first += block) {
      const Index count = std::min(block, end - first);
      TransformTiles<Pixels>(p, images, p.inputs, first, count, pixels);
      TransformTiles<SumsTransposed>(p, output, p.outputs, first, count, sums);
      for (Index m = 0; m < 36; ++m)
        Multiply({pixels.At(m), 1, pixels.pitch, sums.At(m), sums.pitch, taps.At(36 * part + m),
                  taps.pitch, count, first > begin},
                 p.inputs, p.outputs);
    }
  });
  SumParts(taps.data, workers.parts, 36 * taps.size);
  for (Index i = 0; i < p.inputs; ++i)
    for (Index o = 0; o < p.outputs; o += kLanes)
      Along2Axes<TapsTransposed>(taps.Across(i, o), TapsOf(p, kernel, i, o));
}

}  // namespace winograd
