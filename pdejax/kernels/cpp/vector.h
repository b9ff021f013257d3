// Vectors of `kLanes` floats. The file that includes this one defines `kLanes` and `kRegisters`.

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 36")

typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

INLINE Index Padded(Index size) { return (size + kLanes - 1) / kLanes * kLanes; }

// The distance between rows or matrices. A large power of two would map them all to one cache set.
INLINE Index Pitch(Index size) { return Padded(size) + (size % 128 == 0 ? 16 : 0); }

INLINE Vector Load(const float* from) { return *reinterpret_cast<const Vector*>(from); }

INLINE void Store(float* to, Vector value) { *reinterpret_cast<Vector*>(to) = value; }

// Only the first `count` lanes touch memory, and the others are zero.
INLINE Vector Load(const float* from, Index count) {
  if (count >= kLanes) return Load(from);
#ifdef MASKED
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << count) - 1), from);
#else
  Vector value = {};
  for (Index lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
#endif
}

INLINE void Store(float* to, Vector value, Index count) {
  if (count >= kLanes) return Store(to, value);
#ifdef MASKED
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1u << count) - 1), value);
#else
  for (Index lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

INLINE void Add(float* to, Vector value, Index count) { Store(to, Load(to, count) + value, count); }

// Copies a matrix. With `pad`, each row gets zeros up to a whole number of vectors.
INLINE void Copy(const float* from, Index from_pitch, float* to, Index to_pitch, Index rows,
                 Index columns, bool pad) {
  for (Index row = 0; row < rows; ++row, from += from_pitch, to += to_pitch)
    for (Index c = 0; c < columns; c += kLanes)
      Store(to + c, Load(from + c, columns - c), pad ? kLanes : columns - c);
}

// The lanes of `a` and `b` in turn, from lane `kFirst` on.
template <int kFirst, int... kLane>
INLINE Vector Interleave(Vector a, Vector b, std::integer_sequence<int, kLane...>) {
  return Vector{(kLane % 2 ? b : a)[kFirst + kLane / 2]...};
}

// Transposes a square of `kLanes` vectors. Past `rows` and `columns`, it reads zeros.
INLINE void Transpose(const float* from, Index from_pitch, Index rows, Index columns, float* to,
                      Index to_pitch) {
  constexpr auto kAll = std::make_integer_sequence<int, kLanes>();
  Vector v[kLanes], mixed[kLanes];
  UNROLL for (int r = 0; r < kLanes; ++r) {
    v[r] = r < rows ? Load(from + r * from_pitch, columns) : Vector{};
  }
  UNROLL for (int round = 1; round < kLanes; round *= 2) {
    UNROLL for (int r = 0; r < kLanes / 2; ++r) {
      mixed[2 * r] = Interleave<0>(v[r], v[r + kLanes / 2], kAll);
      mixed[2 * r + 1] = Interleave<kLanes / 2>(v[r], v[r + kLanes / 2], kAll);
    }
    UNROLL for (int r = 0; r < kLanes; ++r) v[r] = mixed[r];
  }
  UNROLL for (int r = 0; r < kLanes; ++r) Store(to + r * to_pitch, v[r]);
}

// Each part sets `size` values by `work(part, values)`. They are summed, always in the same order.
template <class Work>
INLINE void SumOverParts(float* total, Index size, const Workers& workers, const Work& work) {
  float* others = Scratch(kPartials, (workers.parts - 1) * size);
  workers.run([&](Index part) { work(part, part == 0 ? total : others + (part - 1) * size); });
  for (Index part = 1; part < workers.parts; ++part)
    for (Index i = 0; i < size; ++i) total[i] += others[(part - 1) * size + i];
}

// The first of `total` items that falls to a part.
INLINE Index Share(Index total, Index part, const Workers& workers) {
  return total * part / workers.parts;
}
