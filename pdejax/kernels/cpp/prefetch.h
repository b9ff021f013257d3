// Fetches the memory that a block will need next while its products run, which need none.

class Prefetcher {
 public:
  // Asks for the values of `array` from `begin` up to `end`. A null array is passed over.
  void Add(const float* array, Index begin, Index end) {
    if (array == nullptr || begin >= end) return;
    ranges_[count_++] = {array + begin, array + end};
    lines_ += (end - begin) / kLine + 1;
  }

  // Spreads the lines over so many calls of `Step`.
  void Spread(Index steps) { each_ = lines_ / steps + 1; }

  INLINE void Step() {
    if (count_ == 0) return;
    Range& range = ranges_[count_ - 1];
    const Index size = std::min(each_ * kLine, range.end - range.begin);
    for (Index at = 0; at < size; at += kLine) __builtin_prefetch(range.begin + at, 0, 2);
    if ((range.begin += size) == range.end) --count_;
  }

 private:
  static constexpr Index kLine = 16;
  struct Range {
    const float *begin, *end;
  } ranges_[5];
  Index count_ = 0, lines_ = 0, each_ = 0;
};
