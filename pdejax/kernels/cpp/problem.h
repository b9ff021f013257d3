// One 3×3 convolution with one pixel of zeros on every side, and the code that can compute it.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace pdejax {

using Index = std::int64_t;

// What is done to each value of a resulting image before it is stored, in this order. Each array
// may be null. `bias` has a value for each channel, and the others are shaped like the result.
struct Epilogue {
  const float *bias = nullptr, *addend = nullptr;
  bool rectify = false;
  const float* gate = nullptr;  // The result is zero wherever this is not positive.
  // For each part, two rows that gain a sum for each channel: of the result, and of its product
  // with `partner`, or without one of its square.
  float* sums = nullptr;
  const float* partner = nullptr;
  Index sums_size = 0;
};

// Neighbouring channels.
struct Slice {
  Index first, count;
};

// Images are NHWC, and kernels HWIO.
struct Problem {
  Index batch, height, width, inputs, outputs, stride;
  // Whether to sum the products as they are written, where Winograd's algorithm would round more.
  bool direct;
  Epilogue then = {};

  Index OutHeight() const { return (height + stride - 1) / stride; }
  Index OutWidth() const { return (width + stride - 1) / stride; }

  // The problem with the sums of this part alone.
  Problem Part(Index part) const {
    Problem own = *this;
    own.then.sums += part * then.sums_size;
    return own;
  }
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
