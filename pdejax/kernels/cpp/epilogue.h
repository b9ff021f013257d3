// The work that follows a convolution, done while its result is still in the cache.

// Applies the epilogue to a slice of `count` neighbouring pixels, from pixel number `first` on.
INLINE void Finish(const Epilogue then, float* images, Index channels, const Slice slice,
                   Index first, Index count) {
  if (!then.bias && !then.addend && !then.rectify && !then.gate && !then.sums) return;
  const auto finish = [&](Index c, Index lanes) __attribute__((always_inline)) {
    const Vector zero = {}, bias = then.bias ? Load(then.bias + c, lanes) : zero;
    Vector sum = zero, products = zero;
    for (Index at = first * channels + c, left = count; left--; at += channels) {
      Vector value = Load(images + at, lanes) + bias;
      if (then.addend) value += Load(then.addend + at, lanes);
      if (then.rectify) value = value < zero ? zero : value;  // A NaN stays one.
      if (then.gate) value = Load(then.gate + at, lanes) > zero ? value : zero;
      Store(images + at, value, lanes);
      sum += value;
      products += value * (then.partner ? Load(then.partner + at, lanes) : value);
    }
    if (then.sums) Add(then.sums + c, sum, lanes), Add(then.sums + channels + c, products, lanes);
  };
  Index c = slice.first;
  const Index end = slice.first + slice.count;
  for (; c + kLanes <= end; c += kLanes) finish(c, kLanes);
  if (c < end) finish(c, end - c);
}

// The arrays that `Finish` goes through. Some may be null.
INLINE std::array<const float*, 4> Touched(const Epilogue& then, const float* images) {
  return {then.partner, then.gate, then.addend, images};
}
