// The convolution as a product of patches and kernel, for any stride and any number of channels.

namespace direct {

// The output pixels of a block, whose patches stay in the cache.
constexpr Index kPixels = 64;

// A patch is the 3×3 pixels under one output pixel, in a row of `9 * inputs` values.
class Patches {
 public:
  explicit Patches(const Problem& p)
      : p_(p), line_((p.width + 2) * p.inputs), padded_(Scratch(kPadded, (p.height + 2) * line_)) {
    Clear();
  }

  Index Size() const { return 9 * p_.inputs; }
  Index Count() const { return p_.OutHeight() * p_.OutWidth(); }

  void Clear() { std::memset(padded_, 0, sizeof(float) * (p_.height + 2) * line_); }

  void Read(const float* images, Index n) {
    const Index row = p_.width * p_.inputs;
    Copy(images + n * p_.height * row, row, Inside(), line_, p_.height, row, false);
  }

  void Write(float* images, Index n) const {
    const Index row = p_.width * p_.inputs;
    Copy(Inside(), line_, images + n * p_.height * row, row, p_.height, row, false);
  }

  void Gather(Index first, Index count, float* patches) const {
    const Index run = 3 * p_.inputs;
    for (Walk at(p_, first); count--; at.Next(), patches += Pitch(Size()))
      Copy(Corner(at), line_, patches, run, 3, run, false);
  }

  // The transpose of `Gather`.
  void Scatter(Index first, Index count, const float* patches) {
    const Index run = 3 * p_.inputs;
    for (Walk at(p_, first); count--; at.Next(), patches += Pitch(Size()))
      for (Index i = 0; i < 3; ++i)
        for (Index c = 0; c < run; c += kLanes) {
          float* to = Corner(at) + i * line_ + c;
          Store(to, Load(to, run - c) + Load(patches + i * run + c, run - c), run - c);
        }
  }

 private:
  struct Walk {
    Walk(const Problem& p, Index pixel) : width(p.OutWidth()), y(pixel / width), x(pixel % width) {}
    void Next() {
      if (++x == width) x = 0, ++y;
    }
    Index width, y, x;
  };

  float* Inside() const { return padded_ + line_ + p_.inputs; }
  float* Corner(const Walk& at) const {
    return padded_ + p_.stride * (at.y * line_ + at.x * p_.inputs);
  }

  const Problem p_;
  const Index line_;
  float* const padded_;
};

void Output(const Problem& p, const float* images, const float* kernel, float* output,
            const Workers& workers) {
  const Index size = 9 * p.inputs, pitch = Pitch(p.outputs);
  float* matrix = Scratch(kKernel, size * pitch);
  Copy(kernel, p.outputs, matrix, pitch, size, p.outputs, true);
  workers.run([&](Index part) {
    Patches patches(p);
    float *rows = Scratch(kLeft, kPixels * Pitch(size)), *sums = Scratch(kRight, kPixels * pitch);
    for (Index n = Share(p.batch, part, workers); n < Share(p.batch, part + 1, workers); ++n) {
      patches.Read(images, n);
      for (Index first = 0; first < patches.Count(); first += kPixels) {
        const Index count = std::min(kPixels, patches.Count() - first);
        float* to = output + (n * patches.Count() + first) * p.outputs;
        const bool whole = p.outputs % kLanes == 0;
        patches.Gather(first, count, rows);
        Multiply({rows, Pitch(size), 1, matrix, pitch, whole ? to : sums, whole ? p.outputs : pitch,
                  size, false},
                 count, p.outputs);
        if (!whole) Copy(sums, pitch, to, p.outputs, count, p.outputs, false);
      }
    }
  });
}

void Image(const Problem& p, const float* kernel, const float* output, float* images,
           const Workers& workers) {
  const Index size = 9 * p.inputs, pitch = Pitch(size);
  float* transposed = Scratch(kKernel, p.outputs * pitch);
  for (Index first = 0; first < Padded(size); first += kLanes)
    for (Index o = 0; o < p.outputs; ++o)
      for (Index i = first; i < first + kLanes; ++i)
        transposed[o * pitch + i] = i < size ? kernel[i * p.outputs + o] : 0;
  workers.run([&](Index part) {
    Patches patches(p);
    float* rows = Scratch(kLeft, kPixels * pitch);
    for (Index n = Share(p.batch, part, workers); n < Share(p.batch, part + 1, workers); ++n) {
      patches.Clear();
      for (Index first = 0; first < patches.Count(); first += kPixels) {
        const Index count = std::min(kPixels, patches.Count() - first);
        const float* from = output + (n * patches.Count() + first) * p.outputs;
        Multiply({from, p.outputs, 1, transposed, pitch, rows, pitch, p.outputs, false}, count,
                 size);
        patches.Scatter(first, count, rows);
      }
      patches.Write(images, n);
    }
  });
}

void Kernel(const Problem& p, const float* images, const float* output, float* kernel,
            const Workers& workers) {
  const Index size = 9 * p.inputs, pitch = Pitch(p.outputs);
  float* partials = Scratch(kPartials, workers.parts * size * pitch);
  workers.run([&](Index part) {
    Patches patches(p);
    float *rows = Scratch(kLeft, kPixels * Pitch(size)), *right = Scratch(kRight, kPixels * pitch);
    float* sums = partials + part * size * pitch;
    std::memset(sums, 0, sizeof(float) * size * pitch);
    // A block runs on into the next image, so that small images also make long sums.
    Index filled = 0;
    const Index end = Share(p.batch, part + 1, workers);
    for (Index n = Share(p.batch, part, workers); n < end; ++n) {
      patches.Read(images, n);
      for (Index first = 0, count; first < patches.Count(); first += count) {
        count = std::min(kPixels - filled, patches.Count() - first);
        patches.Gather(first, count, rows + filled * Pitch(size));
        Copy(output + (n * patches.Count() + first) * p.outputs, p.outputs, right + filled * pitch,
             pitch, count, p.outputs, true);
        filled += count;
        if (filled < kPixels && (n + 1 < end || first + count < patches.Count())) continue;
        Multiply({rows, 1, Pitch(size), right, pitch, sums, pitch, filled, true}, size, p.outputs);
        filled = 0;
      }
    }
  });
  SumParts(partials, workers.parts, size * pitch);
  Copy(partials, pitch, kernel, p.outputs, size, p.outputs, false);
}

}  // namespace direct
