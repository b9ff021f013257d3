// One 3×3 convolution with one pixel of zeros on every side, and the code that can compute it.

#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

namespace pdejax {

using Index = std::int64_t;

// Images are NHWC, and kernels HWIO.
struct Problem {
  Index batch, height, width, inputs, outputs, stride;
  // Whether to sum the products as they are written, where Winograd's algorithm would round more.
  bool direct;

  Index OutHeight() const { return (height + stride - 1) / stride; }
  Index OutWidth() const { return (width + stride - 1) / stride; }
};

// Cuts work into a fixed number of parts, so that no sum depends on which thread takes a part.
struct Workers {
  Index parts;
  // Calls `work(part)` for each part, and returns when all have ended.
  std::function<void(const std::function<void(Index)>& work)> run;
};

// Each takes the two arrays that it does not compute, in the order image, kernel, output.
using Contraction = void (*)(const Problem&, const float* a, const float* b, float* result,
                             const Workers&);

struct Contractions {
  Contraction image, kernel, output;
};

// Memory that a thread keeps from call to call, aligned to a cache line. The contents are stale.
enum Slot { kKernel, kPartials, kLeft, kRight, kPadded, kSlots };
float* Scratch(Slot slot, Index size);

// The same source, compiled for each instruction set.
extern const Contractions kAvx512, kAvx2, kPortable;

}  // namespace pdejax
