// The transforms of Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), on a vector of channels.
//
// A 4×4 tile of the output is `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`, for the kernel g and the 6×6 pixels d.
// The matrices interpolate at 0, ±1, ±2 and infinity.

// Bᵀ
struct Pixels {
  static constexpr int kIn = 6, kOut = 6;
  static INLINE void Apply(const Vector* d, Vector* v) {
    const Vector even1 = d[4] - 4 * d[2], odd1 = d[3] - 4 * d[1];
    const Vector even2 = d[4] - d[2], odd2 = d[3] - d[1];
    v[0] = 4 * d[0] - 5 * d[2] + d[4];
    v[1] = even1 + odd1, v[2] = even1 - odd1;
    v[3] = even2 + 2 * odd2, v[4] = even2 - 2 * odd2;
    v[5] = 4 * d[1] - 5 * d[3] + d[5];
  }
};

// G
struct Taps {
  static constexpr int kIn = 3, kOut = 6;
  static INLINE void Apply(const Vector* g, Vector* u) {
    const Vector even1 = (g[0] + g[2]) * (-1.f / 6), odd1 = g[1] * (-1.f / 6);
    const Vector even2 = g[0] * (1.f / 24) + g[2] * (1.f / 6), odd2 = g[1] * (1.f / 12);
    u[0] = g[0] * 0.25f;
    u[1] = even1 + odd1, u[2] = even1 - odd1;
    u[3] = even2 + odd2, u[4] = even2 - odd2;
    u[5] = g[2];
  }
};

// Gᵀ
struct TapsTransposed {
  static constexpr int kIn = 6, kOut = 3;
  static INLINE void Apply(const Vector* u, Vector* g) {
    const Vector sum1 = (u[1] + u[2]) * (-1.f / 6), sum2 = u[3] + u[4];
    g[0] = u[0] * 0.25f + sum1 + sum2 * (1.f / 24);
    g[1] = (u[1] - u[2]) * (-1.f / 6) + (u[3] - u[4]) * (1.f / 12);
    g[2] = sum1 + sum2 * (1.f / 6) + u[5];
  }
};

// Aᵀ
struct Sums {
  static constexpr int kIn = 6, kOut = 4;
  static INLINE void Apply(const Vector* m, Vector* y) {
    const Vector even1 = m[1] + m[2], odd1 = m[1] - m[2], even2 = m[3] + m[4], odd2 = m[3] - m[4];
    y[0] = m[0] + even1 + even2;
    y[1] = odd1 + 2 * odd2;
    y[2] = even1 + 4 * even2;
    y[3] = odd1 + 8 * odd2 + m[5];
  }
};

// A
struct SumsTransposed {
  static constexpr int kIn = 4, kOut = 6;
  static INLINE void Apply(const Vector* y, Vector* m) {
    const Vector even1 = y[0] + y[2], odd1 = y[1] + y[3];
    const Vector even2 = y[0] + 4 * y[2], odd2 = y[1] + 4 * y[3];
    m[0] = y[0];
    m[1] = even1 + odd1, m[2] = even1 - odd1;
    m[3] = even2 + 2 * odd2, m[4] = even2 - 2 * odd2;
    m[5] = y[3];
  }
};

// Applies a transform along both axes, from `from.Get(i, j)` to `to.Set(i, j, value)`.
template <class Transform, class From, class To>
INLINE void Along2Axes(const From from, const To to) {
  constexpr int kIn = Transform::kIn, kOut = Transform::kOut;
  Vector half[kIn][kOut], in[kIn], out[kOut];
  UNROLL for (int i = 0; i < kIn; ++i) {
    UNROLL for (int j = 0; j < kIn; ++j) in[j] = from.Get(i, j);
    Transform::Apply(in, half[i]);
  }
  UNROLL for (int j = 0; j < kOut; ++j) {
    UNROLL for (int i = 0; i < kIn; ++i) in[i] = half[i][j];
    Transform::Apply(in, out);
    UNROLL for (int i = 0; i < kOut; ++i) to.Set(i, j, out[i]);
  }
}

// A square of whole vectors in memory.
struct Grid {
  float* corner;
  Index row, column;  // The steps between its vectors.

  INLINE Vector Get(int i, int j) const { return Load(corner + i * row + j * column); }
  INLINE void Set(int i, int j, Vector v) const { Store(corner + i * row + j * column, v); }
};

// A square that may reach beyond its array, where it reads zeros and writes nothing.
template <bool kWholeVectors>
struct Window {
  float* array;
  Index corner, row, column, lanes;
  unsigned rows, columns;  // A bit for each that is inside.

  INLINE bool Has(int i, int j) const { return (rows >> i & 1) && (columns >> j & 1); }
  INLINE float* At(int i, int j) const { return array + (corner + i * row + j * column); }
  INLINE Vector Get(int i, int j) const {
    return Has(i, j) ? Load(At(i, j), kWholeVectors ? kLanes : lanes) : Vector{};
  }
  INLINE void Set(int i, int j, Vector v) const {
    if (Has(i, j)) Store(At(i, j), v, kWholeVectors ? kLanes : lanes);
  }
};
