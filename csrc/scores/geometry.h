// RoIScorePool as plain data: which elements each sum is made of.
#pragma once

#include "core/portable.h"

namespace roi_ops {

constexpr int kMaxScoreInputs = 32;  // of one launch; a longer list takes several

struct ScoreInput {
  const void* data;  // [images, channels, length]
  int64_t channels;
  int64_t length;
  int64_t image_stride;
  int64_t channel_stride;
  int64_t step;  // the stride along the length
};

// Each of images * classes sums is cut into `parts` pieces, whose bounds depend on the shapes alone.
struct ScoreSums {
  ScoreInput inputs[kMaxScoreInputs];
  int input_count;
  int parts;
  int64_t images;
  int64_t classes;
  int64_t terms;  // about how many one piece has
  void* pieces;   // [images, classes, parts]
  bool final;     // whether they are whole sums in the dtype of the inputs, rather than in the compute type
};

// A piece's share of one input: `rows` rows, `row_stride` apart, of `length` elements, `input.step` apart.
struct ScoreShare {
  int64_t offset;
  int64_t rows;
  int64_t row_stride;
  int64_t length;
};

// Pieces share out a class's channels where there are enough of them, and the length of each otherwise.
ROI_OPS_INLINE ScoreShare score_share(const ScoreSums& sums, const ScoreInput& input, int64_t image, int64_t category,
                                      int part) {
  constexpr int64_t kAlignment = 64;
  int64_t rows = category < input.channels ? 1 : 0;
  if (input.channels > sums.classes) {
    rows = ceil_div(input.channels - category, sums.classes);
  }
  const ScoreShare all = {image * input.image_stride + category * input.channel_stride, rows,
                          sums.classes * input.channel_stride, input.length};
  if (sums.parts == 1) {
    return all;
  }
  if (rows >= sums.parts) {
    const int64_t first = rows * part / sums.parts;
    return {all.offset + first * all.row_stride, rows * (part + 1) / sums.parts - first, all.row_stride, all.length};
  }
  const int64_t width = ceil_div<int64_t>(all.length, sums.parts * kAlignment) * kAlignment;
  const int64_t first = lesser(part * width, all.length);
  return {all.offset + first * input.step, rows, all.row_stride, lesser(width, all.length - first)};
}

template <class S, class T>
ROI_OPS_INLINE void store_piece(const ScoreSums& sums, int64_t piece, T total) {
  if (sums.final) {
    static_cast<S*>(sums.pieces)[piece] = static_cast<S>(total);
  } else {
    static_cast<T*>(sums.pieces)[piece] = total;
  }
}

}  // namespace roi_ops
