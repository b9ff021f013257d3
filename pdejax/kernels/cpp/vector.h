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

// Copies a matrix. With `pad`, each row gets zeros up to a whole number of vectors.
INLINE void Copy(const float* from, Index from_pitch, float* to, Index to_pitch, Index rows,
                 Index columns, bool pad) {
  for (Index row = 0; row < rows; ++row, from += from_pitch, to += to_pitch)
    for (Index c = 0; c < columns; c += kLanes)
      Store(to + c, Load(from + c, columns - c), pad ? kLanes : columns - c);
}

// Sums the matrices of all parts into the first, always in the same order.
INLINE void SumParts(float* parts, Index count, Index size) {
  for (Index part = 1; part < count; ++part)
    for (Index i = 0; i < size; i += kLanes)
      Store(parts + i, Load(parts + i) + Load(parts + part * size + i));
}

// The first of `total` items that falls to a part.
INLINE Index Share(Index total, Index part, const Workers& workers) {
  return total * part / workers.parts;
}
