// One call of non-maximum suppression as plain data, and the rule by which a box drops another.
#pragma once

#include <cstring>

#include "iou/geometry.h"

namespace roi_ops {

// A value for each candidate of each image.
struct CandidateValues {
  const void* data;
  int64_t image_stride;
  int64_t row_stride;

  template <class Value>
  ROI_OPS_INLINE Value at(int64_t image, int64_t row) const {
    return static_cast<const Value*>(data)[image * image_stride + row * row_stride];
  }
};

// An integer that falls as the score rises. Adding 0 turns -0 into +0, so that both tie.
template <class Bits, class T>
ROI_OPS_INLINE Bits falling_key(T score) {
  score += T(0);
  Bits bits;
  memcpy(&bits, &score, sizeof(bits));
  return score < 0 ? bits : bits ^ (~Bits{0} >> 1);
}

struct NmsCall {
  BoxRows boxes;
  BoxFormat format;
  CandidateValues scores;
  CandidateValues groups;  // int64, or null
  bool double_scores;      // or else float32
  int images;
  int max_kept;
  double iou_threshold;
  double score_threshold;  // -inf if there is none
  int64_t* indices;        // [images, max_kept]
  int64_t* counts;         // [images]

  ROI_OPS_INLINE double score(int64_t image, int64_t row) const {
    return double_scores ? scores.at<double>(image, row) : scores.at<float>(image, row);
  }
  ROI_OPS_INLINE bool takes_part(double score) const { return score > score_threshold; }
};

template <class Box>
struct alignas(16) Candidate {
  Box box;
  int64_t group;

  ROI_OPS_INLINE static Candidate load(const NmsCall& call, int64_t image, int64_t row) {
    return {load_box<Box>(call.boxes, call.format, image, row),
            call.groups.data == nullptr ? 0 : call.groups.at<int64_t>(image, row)};
  }

  ROI_OPS_INLINE bool is_finite() const { return box.area >= 0; }
  ROI_OPS_INLINE bool suppresses(const Candidate& later, typename Box::Value threshold) const {
    return group == later.group && iou(box, later.box) > threshold;
  }
};

}  // namespace roi_ops
