// What XLA and Python call: the convolution, and the instruction sets that this CPU has.

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <atomic>
#include <new>
#include <string_view>
#include <thread>

#include "problem.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace pdejax {
namespace {

// The contractions for an instruction set, or null if this CPU lacks it.
const Contractions* Find(std::string_view name) {
#ifdef __x86_64__
  const bool fma = __builtin_cpu_supports("fma");
  if (name == "avx512" && fma && __builtin_cpu_supports("avx512f")) return &kAvx512;
  if (name == "avx2" && fma && __builtin_cpu_supports("avx2")) return &kAvx2;
#endif
  return name == "portable" ? &kPortable : nullptr;
}

// The caller takes parts too, and waits only for parts that another thread has begun. So a pool
// whose threads are all busy, perhaps in this very function, slows it and never blocks it.
void RunParts(ffi::ThreadPool& pool, Index parts, const std::function<void(Index)>& work) {
  struct Progress {
    std::atomic<Index> taken{0}, ended{0};
    std::atomic<bool> failed{false};
  };
  const auto progress = std::make_shared<Progress>();
  auto take = [progress, parts, &work] {
    for (Index part; (part = progress->taken++) < parts; ++progress->ended) {
      try {
        work(part);
      } catch (const std::bad_alloc&) {
        progress->failed = true;
      }
    }
  };
  for (Index helper = 1; helper < parts; ++helper) pool.Schedule(decltype(take)(take));
  take();
  while (progress->ended < parts) std::this_thread::yield();
  if (progress->failed) throw std::bad_alloc();
}

// XLA maps a large program's memory anew for each call, and then takes a fault for every small
// page.
void AskForHugePages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t size) {
#ifdef __linux__
  constexpr std::size_t kHuge = 2 << 20;
  if (std::align(kHuge, kHuge, memory, size)) madvise(memory, size / kHuge * kHuge, MADV_HUGEPAGE);
#endif
}

using Array = ffi::BufferR4<ffi::F32>;

float* UnlessEmpty(const Array& array) {
  return array.element_count() > 0 ? array.typed_data() : nullptr;
}

ffi::Error Contract(ffi::ThreadPool pool, Array a, Array b, Array bias, Array addend, Array gate,
                    Array partner, ffi::Result<Array> c, ffi::Result<Array> sums,
                    std::string_view result, std::string_view instructions, Index stride,
                    Index parts, bool direct, bool rectify) {
  const Contractions* code = Find(instructions);
  if (code == nullptr) return ffi::Error::InvalidArgument("This CPU lacks that instruction set.");
  const auto image = (result == "image" ? *c : a).dimensions();
  const auto kernel = (result == "kernel" ? *c : result == "image" ? a : b).dimensions();
  const Epilogue then{UnlessEmpty(bias),
                      UnlessEmpty(addend),
                      rectify,
                      UnlessEmpty(gate),
                      UnlessEmpty(*sums),
                      UnlessEmpty(partner),
                      static_cast<Index>(sums->element_count()) / parts};
  std::fill_n(then.sums, sums->element_count(), 0.f);
  const Problem problem{image[0], image[1], image[2], kernel[2], kernel[3], stride, direct, then};
  const Workers workers{parts, [&](const auto& work) { RunParts(pool, parts, work); }};
  const Contraction contract = result == "image"    ? code->image
                               : result == "kernel" ? code->kernel
                                                    : code->output;
  AskForHugePages(c->untyped_data(), c->size_bytes());
  try {
    contract(problem, a.typed_data(), b.typed_data(), c->typed_data(), workers);
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "Out of memory in a convolution."};
  }
  return ffi::Error::Success();
}

}  // namespace
}  // namespace pdejax

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(pdejax_conv3x3, pdejax::Contract,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<pdejax::Array>()
                                  .Arg<pdejax::Array>()
                                  .Arg<pdejax::Array>()
                                  .Arg<pdejax::Array>()
                                  .Arg<pdejax::Array>()
                                  .Arg<pdejax::Array>()
                                  .Ret<pdejax::Array>()
                                  .Ret<pdejax::Array>()
                                  .Attr<std::string_view>("result")
                                  .Attr<std::string_view>("instructions")
                                  .Attr<pdejax::Index>("stride")
                                  .Attr<pdejax::Index>("parts")
                                  .Attr<bool>("direct")
                                  .Attr<bool>("rectify"));

extern "C" bool pdejax_supports(const char* name) { return pdejax::Find(name) != nullptr; }

#pragma GCC visibility pop
