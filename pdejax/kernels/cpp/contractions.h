// Chooses an algorithm for each convolution. Each instruction set includes this in its own file.

// clang-format off
#include "vector.h"
#include "epilogue.h"
#include "prefetch.h"
#include "product.h"
#include "transforms.h"
#include "tiles.h"
#include "direct.h"
#include "winograd.h"
// clang-format on

// The transforms repay only with several channels. The size of the batch must have no say here,
// or an image's result would depend on it.
INLINE bool IsDirect(const Problem& p) {
  return p.direct || p.stride != 1 || p.inputs < 8 || std::min(p.height, p.width) < 3;
}

template <Contraction kDirect, Contraction kWinograd>
void Either(const Problem& p, const float* a, const float* b, float* result,
            const Workers& workers) {
  (IsDirect(p) ? kDirect : kWinograd)(p, a, b, result, workers);
}

constexpr Contractions kContractions = {Either<direct::Image, winograd::Image>,
                                        Either<direct::Kernel, winograd::Kernel>,
                                        Either<direct::Output, winograd::Output>};
