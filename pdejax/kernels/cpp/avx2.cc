// The contractions for AVX2.

#include "problem.h"

#ifdef __x86_64__
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

namespace pdejax {
namespace {
constexpr int kLanes = 8, kRegisters = 16;
#include "contractions.h"
}  // namespace

const Contractions kAvx2 = kContractions;
}  // namespace pdejax

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
