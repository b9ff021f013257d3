// Winograd's algorithm, for stride 1. It takes a quarter of the direct algorithm's products.
//
// The images are cut into tiles of 4×4 pixels. A block of tiles is transformed into 36 matrices,
// with a row for each tile and a column for each channel, and each meets its own kernel matrix.

namespace winograd {

// Channels cut into slices of one width, of which the last may be narrower.
struct Slices {
  Index channels, width;

  INLINE Index Count() const { return (channels + width - 1) / width; }
  INLINE Slice At(Index number) const {
    return {number * width, std::min(width, channels - number * width)};
  }
};

// The transformed kernel of a narrow layer stays in the cache from block to block. That of a wide
// layer would not, so each block transforms it anew, a slice at a time, and is long to repay that.
struct Plan {
  static constexpr Index kWidth = 64;

  INLINE explicit Plan(const Problem& p)
      : narrow(p.inputs * p.outputs <= kWidth * kWidth),
        ins{p.inputs, narrow ? p.inputs : kWidth},
        outs{p.outputs, narrow ? p.outputs : kWidth},
        block(!narrow                               ? 64
              : std::max(p.inputs, p.outputs) <= 16 ? 16
                                                    : 32),
        total(p.batch * Tiles(p.height) * Tiles(p.width)) {}

  bool narrow;
  Slices ins, outs;
  Index block, total;  // In tiles.
};

// Asks for the share of the images that falls to `count` tiles, which is near enough their pixels.
INLINE void Fetch(Prefetcher& ahead, const Problem& p, const float* images, Index channels,
                  Index first, Index count) {
  const Index each = Tiles(p.height) * Tiles(p.width);
  const auto offset = [&](Index tile) {
    return std::min(tile, p.batch * each) * p.height * p.width / each * channels;
  };
  ahead.Add(images, offset(first), offset(first + count));
}

// A block reads one more row of pixels, which is a quarter of a row of tiles.
INLINE Index Overlap(const Problem& p) { return Tiles(p.width) / 4; }

template <auto kTransformKernel>
void Convolve(const Problem& p, const float* images, const float* kernel, float* output,
              const Workers& workers) {
  const Plan plan(p);
  const Slices ins = plan.ins, outs = plan.outs;
  workers.run([&](Index part) {
    const Matrices pixels(kLeft, plan.block, ins.width, ins.Count());
    const Matrices taps(kKernel, ins.width, outs.width), sums(kRight, plan.block, outs.width);
    const Index begin = Share(plan.total, part, workers),
                end = Share(plan.total, part + 1, workers);
    for (Index first = begin; first < end; first += plan.block) {
      const Index count = std::min(plan.block, end - first);
      for (Index i = 0; i < ins.Count(); ++i)
        TransformTiles<Pixels>(p, images, p.inputs, ins.At(i), first, count, pixels.Set(i));
      Prefetcher ahead;
      Fetch(ahead, p, images, p.inputs, first + plan.block + Overlap(p), plan.block);
      for (const float* array : Touched(p.then, output))
        Fetch(ahead, p, array, p.outputs, first, count);
      ahead.Spread(36 * ins.Count() * outs.Count() * TilesOf(count, outs.width));
      for (Index o = 0; o < outs.Count(); ++o) {
        for (Index i = 0; i < ins.Count(); ++i) {
          if (!plan.narrow || first == begin)
            kTransformKernel(p, kernel, ins.At(i), outs.At(o), taps);
          for (Index m = 0; m < 36; ++m)
            Multiply({pixels.Set(i).At(m), pixels.pitch, 1, taps.At(m), taps.pitch, sums.At(m),
                      sums.pitch, ins.At(i).count, i > 0, &ahead},
                     count, outs.At(o).count);
        }
        TransformTiles<Sums>(p.Part(part), output, p.outputs, outs.At(o), first, count, sums);
      }
    }
  });
}

constexpr Contraction Output = Convolve<TransformKernel>;

// The transpose in the image is a convolution by the kernel, mirrored and with its sides swapped.
void Image(const Problem& p, const float* kernel, const float* output, float* images,
           const Workers& workers) {
  Problem swapped = p;
  std::swap(swapped.inputs, swapped.outputs);
  Convolve<TransformMirrored>(swapped, output, kernel, images, workers);
}

void Kernel(const Problem& p, const float* images, const float* output, float* kernel,
            const Workers& workers) {
  const Plan plan(p);
  const Slices ins = plan.ins, outs = plan.outs;
  SumOverParts(kernel, 9 * p.inputs * p.outputs, workers, [&](Index part, float* sum) {
    const Matrices pixels(kLeft, plan.block, ins.width), taps(kKernel, ins.width, outs.width);
    const Matrices sums(kRight, plan.block, outs.width, outs.Count());
    const Index begin = Share(plan.total, part, workers),
                end = Share(plan.total, part + 1, workers);
    // A part without tiles still takes one empty product, which sets its sums to zero.
    for (Index first = begin; first < end || first == begin; first += plan.block) {
      const Index count = std::min(plan.block, end - first);
      for (Index o = 0; o < outs.Count(); ++o)
        TransformTiles<SumsTransposed>(p, output, p.outputs, outs.At(o), first, count, sums.Set(o));
      Prefetcher ahead;
      Fetch(ahead, p, images, p.inputs, first + plan.block + Overlap(p), plan.block);
      Fetch(ahead, p, output, p.outputs, first + plan.block, plan.block);
      ahead.Spread(36 * ins.Count() * outs.Count() * TilesOf(ins.width, outs.width));
      for (Index i = 0; i < ins.Count(); ++i) {
        TransformTiles<Pixels>(p, images, p.inputs, ins.At(i), first, count, pixels);
        for (Index o = 0; o < outs.Count(); ++o) {
          for (Index m = 0; m < 36; ++m)
            Multiply({pixels.At(m), 1, pixels.pitch, sums.Set(o).At(m), sums.pitch, taps.At(m),
                      taps.pitch, count, plan.narrow && first > begin, &ahead},
                     ins.At(i).count, outs.At(o).count);
          if (!plan.narrow || first + count == end)
            TransformBack(p, taps, ins.At(i), outs.At(o), !plan.narrow && first > begin, sum);
        }
      }
    }
  });
}

}  // namespace winograd
