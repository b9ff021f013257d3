// The contractions for any CPU. The compiler maps the vectors to SSE or to Arm's Neon.

#include "problem.h"

namespace pdejax {
namespace {
#ifdef __aarch64__
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif
#include "contractions.h"
}  // namespace

const Contractions kPortable = kContractions;
}  // namespace pdejax
