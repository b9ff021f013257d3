// Each thread's working memory.

#include "problem.h"

namespace pdejax {

float* Scratch(Slot slot, Index size) {
  constexpr std::size_t kLine = 64;
  thread_local std::vector<float> slots[kSlots];
  std::vector<float>& memory = slots[slot];
  const std::size_t needed = size + kLine / sizeof(float);
  if (memory.size() < needed) {
    memory = std::vector<float>();  // Frees the old memory first.
    memory.resize(needed);
  }
  void* start = memory.data();
  std::size_t room = memory.size() * sizeof(float);
  return static_cast<float*>(std::align(kLine, size * sizeof(float), start, room));
}

}  // namespace pdejax
