// The contractions for AVX-512.

#include "problem.h"

#ifdef __x86_64__
#include <immintrin.h>
#define MASKED  // It can load and store a part of a vector.

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,fma")
#endif

namespace pdejax {
namespace {
constexpr int kLanes = 16, kRegisters = 32;
#include "contractions.h"
}  // namespace

const Contractions kAvx512 = kContractions;
}  // namespace pdejax

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
