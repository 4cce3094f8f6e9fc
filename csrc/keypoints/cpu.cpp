// Decoding keypoints on the CPU. A task takes a heatmap, and goes through its box in strips of one vector's width.
// Vectors first run down the heatmap, to interpolate across. The strip is then transposed, and they run across the box.
#include <vector>

#include "core/cpu/copy.h"
#include "core/cpu/tasks.h"
#include "keypoints/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class S, class T = Compute<S>>
class PeakFinder {
 public:
  void run(const KeypointCall& call, int64_t plane) {
    const auto row = static_cast<int>(plane / call.per_box);
    const KeypointBox<T> box(call, row);
    if (row != row_) {
      row_ = row;
      tabulate(box.y, down_);
      tabulate(box.x, across_);
    }
    height_ = int64_t{ceil_div(call.size.y, kWidth)} * kWidth;
    columns_.resize(height_ * call.size.x);
    strip_columns_.resize(height_ * kWidth);
    strip_.resize((height_ + kCubicTaps) * kWidth);
    const Strided& heatmaps = call.heatmaps;
    copy_matrix<const S, T>({heatmaps.at<const S>(row, plane % call.per_box, 0, 0), heatmaps.column, heatmaps.row},
                            {columns_.data(), height_, 1}, call.size.x, call.size.y);
    Peak<T> peak;
    for (int left = 0; left < box.x.pixels; left += kWidth) {
      interpolate_across(box, left);
      peak = peak.best_with(peak_of_strip(box, left));
    }
    box.write(call, plane, peak);
  }

 private:
  static constexpr int kWidth = kLanes<T>;
  static constexpr int kBorder = kCubicTaps / 2;  // rows of a strip, that repeat the heatmap's first and last

  static void tabulate(const KeypointAxis<T>& axis, std::vector<CubicTaps<T>>& taps) {
    taps.resize(axis.pixels);
    for (int pixel = 0; pixel < axis.pixels; ++pixel) {
      taps[pixel] = axis.taps(pixel);
    }
  }

  T* strip_row(int64_t row) { return strip_.data() + (row + kBorder) * kWidth; }

  // Lanes beyond the box repeat its last column.
  void interpolate_across(const KeypointBox<T>& box, int left) {
    for (int lane = 0; lane < kWidth; ++lane) {
      const CubicTaps<T> taps = across_[lesser(left + lane, box.x.pixels - 1)];
      for (int64_t y = 0; y < height_; y += kWidth) {
        taps.blend([&](int tap) { return load_lanes(&columns_[taps.cell(tap, box.x.cells) * height_ + y]); })
            .store(&strip_columns_[lane * height_ + y]);
      }
    }
    copy_matrix<const T, T>({strip_columns_.data(), 1, height_}, {strip_row(0), kWidth, 1}, height_, kWidth);
    for (int k = 0; k < kBorder; ++k) {
      load_lanes(strip_row(0)).store(strip_row(-1 - k));
      load_lanes(strip_row(box.y.cells - 1)).store(strip_row(box.y.cells + k));
    }
  }

  Peak<T> peak_of_strip(const KeypointBox<T>& box, int left) {
    Vec<T> best(-INFINITY);
    Vec<T> best_row(0);
    Vec<T> row(0);
    for (const CubicTaps<T>& taps : down_) {
      keep_greater(best, best_row,
                   taps.blend([&](int tap) { return load_lanes(strip_row(taps.first) + ptrdiff_t{tap} * kWidth); }),
                   row);
      row = row + Vec<T>(1);
    }
    T values[kWidth];
    T rows[kWidth];
    best.store(values);
    best_row.store(rows);
    Peak<T> peak;
    for (int lane = 0; lane < lesser(kWidth, box.x.pixels - left); ++lane) {
      peak = peak.best_with({values[lane], static_cast<int>(rows[lane]) * box.x.pixels + left + lane});
    }
    return peak;
  }

  int row_ = -1;  // of the box whose taps these are
  std::vector<CubicTaps<T>> down_;
  std::vector<CubicTaps<T>> across_;
  int64_t height_ = 0;            // of the heatmap, in whole vectors
  std::vector<T> columns_;        // [heatmap's width][height]
  std::vector<T> strip_columns_;  // [lane][height]
  std::vector<T> strip_;          // [height][lane]
};

}  // namespace

void decode_keypoints(const KeypointCall& call, const select::PlainPlan& /*plan*/, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using Finder = PeakFinder<decltype(stored)>;
    run_tasks<Finder>(call.planes(), [&](int64_t plane, Finder& finder) { finder.run(call, plane); });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
