// The matrix product that both algorithms spend their time in.
//
// Each entry is summed in the order of the inner index, whichever tile it falls in. So an image's
// result does not depend on the other images of its batch.

// `c = a b`, or `c += a b`. `a` may be transposed, and the rows of `b` and `c` are whole vectors.
struct Product {
  const float* a;
  Index a_row, a_inner;  // The steps between the entries of `a`.
  const float* b;
  Index b_pitch;
  float* c;
  Index c_pitch;
  Index inner;
  bool accumulate;
  Prefetcher* ahead = nullptr;  // Takes a step for each tile.
};

// A tile of `c` that stays in registers.
template <int kRows, int kVectors>
INLINE void Tile(const Product& p, Index row, Index column) {
  const float *a = p.a + row * p.a_row, *b = p.b + column;
  float* c = p.c + row * p.c_pitch + column;
  if (p.ahead) p.ahead->Step();
  Vector sums[kRows][kVectors];
  UNROLL for (int r = 0; r < kRows; ++r) {
    UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = p.accumulate ? Load(c + r * p.c_pitch + v * kLanes) : Vector{};
    }
  }
  for (Index k = 0; k < p.inner; ++k, a += p.a_inner, b += p.b_pitch) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const float factor = a[r * p.a_row];
      UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] += factor * Load(b + v * kLanes);
    }
  }
  UNROLL for (int r = 0; r < kRows; ++r) {
    UNROLL for (int v = 0; v < kVectors; ++v) Store(c + r * p.c_pitch + v * kLanes, sums[r][v]);
  }
}

template <int kVectors>
void Panel(const Product p, Index rows, Index column) {
  constexpr int kRows = std::min(8, kRegisters * 3 / 4 / kVectors);
  Index row = 0;
  // The last rows go in fours rather than in a full tile and a pair.
  for (; row + kRows <= rows && rows - row != kRows + 2; row += kRows)
    Tile<kRows, kVectors>(p, row, column);
  for (; row + 4 <= rows; row += 4) Tile<4, kVectors>(p, row, column);
  for (; row + 2 <= rows; row += 2) Tile<2, kVectors>(p, row, column);
  if (row < rows) Tile<1, kVectors>(p, row, column);
}

// About how many tiles a product has.
INLINE Index TilesOf(Index rows, Index columns) {
  return std::max<Index>(1, rows / 8) * std::max<Index>(1, columns / (4 * kLanes));
}

INLINE void Multiply(const Product& p, Index rows, Index columns) {
  Index column = 0;
  if constexpr (kRegisters >= 32)
    for (; column + 3 * kLanes < columns; column += 4 * kLanes) Panel<4>(p, rows, column);
  for (; column + kLanes < columns; column += 2 * kLanes) Panel<2>(p, rows, column);
  if (column < columns) Panel<1>(p, rows, column);
}
