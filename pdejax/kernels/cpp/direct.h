// The convolution as a product of patches and kernel, for any stride and any number of channels.

namespace direct {

// The output pixels of a block, whose patches stay in the cache. A block runs on into the next
// image, so that small images also repay reading the kernel.
constexpr Index kPixels = 64;

// A patch is the 3×3 pixels under one output pixel, in a row of `9 * inputs` values. The patches of
// an image must be taken in order, since the image is kept in a padded copy meanwhile.
class Patches {
 public:
  explicit Patches(const Problem& p)
      : p_(p), line_((p.width + 2) * p.inputs), padded_(Scratch(kPadded, (p.height + 2) * line_)) {
    Clear();
  }

  void Gather(const float* images, Index first, Index count, float* patches) const {
    const Index run = 3 * p_.inputs, row = p_.width * p_.inputs;
    for (Walk at(p_, first); count--; at.Next(), patches += Pitch(3 * run)) {
      if (at.x == 0 && at.y == 0)
        Copy(images + at.n * p_.height * row, row, Inside(), line_, p_.height, row, false);
      Copy(Corner(at), line_, patches, run, 3, run, false);
    }
  }

  // The transpose of `Gather`. It finishes each image after its last patch.
  void Scatter(const float* patches, Index first, Index count, float* images) {
    const Index run = 3 * p_.inputs, row = p_.width * p_.inputs, pixels = p_.height * p_.width;
    for (Walk at(p_, first); count--; at.Next(), patches += Pitch(3 * run)) {
      for (Index i = 0; i < 3; ++i)
        for (Index c = 0; c < run; c += kLanes)
          Add(Corner(at) + i * line_ + c, Load(patches + i * run + c, run - c), run - c);
      if (at.x + 1 < at.width || at.y + 1 < at.height) continue;
      Copy(Inside(), line_, images + at.n * p_.height * row, row, p_.height, row, false);
      Finish(p_.then, images, p_.inputs, {0, p_.inputs}, at.n * pixels, pixels);
      Clear();
    }
  }

 private:
  struct Walk {
    Walk(const Problem& p, Index pixel)
        : height(p.OutHeight()),
          width(p.OutWidth()),
          n(pixel / width / height),
          y(pixel / width % height),
          x(pixel % width) {}
    void Next() {
      if (++x == width) x = 0, ++y;
      if (y == height) y = 0, ++n;
    }
    Index height, width, n, y, x;
  };

  void Clear() { std::memset(padded_, 0, sizeof(float) * (p_.height + 2) * line_); }
  float* Inside() const { return padded_ + line_ + p_.inputs; }
  float* Corner(const Walk& at) const {
    return padded_ + p_.stride * (at.y * line_ + at.x * p_.inputs);
  }

  const Problem p_;
  const Index line_;
  float* const padded_;
};

// Calls `work(first, count)` for each block of the output pixels of a part's images.
template <class Work>
INLINE void ForEachBlock(const Problem& p, Index part, const Workers& workers, const Work& work) {
  const Index each = p.OutHeight() * p.OutWidth(), end = Share(p.batch, part + 1, workers) * each;
  for (Index first = Share(p.batch, part, workers) * each; first < end; first += kPixels)
    work(first, std::min(kPixels, end - first));
}

// Asks for the share of an array, with `size` values in each image, that falls to a block.
INLINE void Fetch(Prefetcher& ahead, const Problem& p, const float* images, Index size,
                  Index first) {
  const Index each = p.OutHeight() * p.OutWidth();
  ahead.Add(images, first * size / each, std::min(first + kPixels, p.batch * each) * size / each);
}

// An image is read whole at its first patch, so it must be fetched a whole image ahead.
INLINE void FetchImage(Prefetcher& ahead, const Problem& p, const float* images, Index first) {
  const Index lead = std::max(kPixels, p.OutHeight() * p.OutWidth());
  Fetch(ahead, p, images, p.height * p.width * p.inputs, first + lead);
}

INLINE void FetchOutput(Prefetcher& ahead, const Problem& p, const float* output, Index first) {
  Fetch(ahead, p, output, p.OutHeight() * p.OutWidth() * p.outputs, first + kPixels);
}

void Output(const Problem& p, const float* images, const float* kernel, float* output,
            const Workers& workers) {
  const Index size = 9 * p.inputs, pitch = Pitch(p.outputs);
  float* matrix = Scratch(kKernel, size * pitch);
  Copy(kernel, p.outputs, matrix, pitch, size, p.outputs, true);
  workers.run([&](Index part) {
    const Patches patches(p);
    float *rows = Scratch(kLeft, kPixels * Pitch(size)), *sums = Scratch(kRight, kPixels * pitch);
    const bool whole = p.outputs % kLanes == 0;
    ForEachBlock(p, part, workers, [&](Index first, Index count) {
      Prefetcher ahead;
      FetchImage(ahead, p, images, first);
      for (const float* array : Touched(p.then, output)) FetchOutput(ahead, p, array, first);
      ahead.Spread(TilesOf(count, p.outputs));
      float* to = output + first * p.outputs;
      patches.Gather(images, first, count, rows);
      Multiply({rows, Pitch(size), 1, matrix, pitch, whole ? to : sums, whole ? p.outputs : pitch,
                size, false, &ahead},
               count, p.outputs);
      if (!whole) Copy(sums, pitch, to, p.outputs, count, p.outputs, false);
      Finish(p.Part(part).then, output, p.outputs, {0, p.outputs}, first, count);
    });
  });
}

void Image(const Problem& p, const float* kernel, const float* output, float* images,
           const Workers& workers) {
  const Index size = 9 * p.inputs, pitch = Pitch(size);
  float* transposed = Scratch(kKernel, Padded(p.outputs) * pitch);
  for (Index i = 0; i < size; i += kLanes)
    for (Index o = 0; o < p.outputs; o += kLanes)
      Transpose(kernel + i * p.outputs + o, p.outputs, size - i, p.outputs - o,
                transposed + o * pitch + i, pitch);
  workers.run([&](Index part) {
    Patches patches(p.Part(part));
    float* rows = Scratch(kLeft, kPixels * pitch);
    ForEachBlock(p, part, workers, [&](Index first, Index count) {
      Prefetcher ahead;
      FetchOutput(ahead, p, output, first);
      for (const float* array : Touched(p.then, images))
        Fetch(ahead, p, array, p.height * p.width * p.inputs, first);
      ahead.Spread(TilesOf(count, size));
      Multiply({output + first * p.outputs, p.outputs, 1, transposed, pitch, rows, pitch, p.outputs,
                false, &ahead},
               count, size);
      patches.Scatter(rows, first, count, images);
    });
  });
}

void Kernel(const Problem& p, const float* images, const float* output, float* kernel,
            const Workers& workers) {
  const Index size = 9 * p.inputs, pitch = Pitch(p.outputs);
  SumOverParts(kernel, size * p.outputs, workers, [&](Index part, float* sum) {
    const Patches patches(p);
    float *rows = Scratch(kLeft, kPixels * Pitch(size)), *right = Scratch(kRight, kPixels * pitch);
    float* padded = Scratch(kKernel, size * pitch);
    std::memset(padded, 0, sizeof(float) * size * pitch);
    ForEachBlock(p, part, workers, [&](Index first, Index count) {
      Prefetcher ahead;
      FetchImage(ahead, p, images, first);
      FetchOutput(ahead, p, output, first);
      ahead.Spread(TilesOf(size, p.outputs));
      patches.Gather(images, first, count, rows);
      Copy(output + first * p.outputs, p.outputs, right, pitch, count, p.outputs, true);
      Multiply({rows, 1, Pitch(size), right, pitch, padded, pitch, count, true, &ahead}, size,
               p.outputs);
    });
    Copy(padded, pitch, sum, p.outputs, size, p.outputs, false);
  });
}

}  // namespace direct
