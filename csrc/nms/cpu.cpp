// Non-maximum suppression on the CPU. A thread takes an image, and compares each candidate with the boxes kept so far,
// a vector of them at a time. A spatial hash spares it most of those: the image is cut into vertical stripes, and each
// stripe of each group has a bucket.
#include <algorithm>
#include <vector>

#include "core/cpu/tasks.h"
#include "iou/lanes.h"
#include "nms/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class Box, class T = typename Box::Value>
class KeptBoxes {
 public:
  void restart(int buckets, double stripe_width, T threshold) {
    buckets_.assign(buckets, {});
    kept_.clear();
    stripes_per_pixel_ = 1 / stripe_width;
    threshold_ = threshold;
  }

  // Returns false if a kept box suppresses the candidate.
  bool keep(const Candidate<Box>& candidate) {
    if (candidate.box.area == 0) {
      return true;
    }
    const auto stripe_of = [&](T x) { return static_cast<int64_t>(clamped(x * stripes_per_pixel_, -1e15, 1e15)); };
    const int64_t stripe = stripe_of(candidate.box.x1);
    const uint64_t count = std::min<uint64_t>(stripe_of(candidate.box.x2) - stripe + 1, buckets_.size());
    const uint64_t first = stripe + (candidate.group * 0x9e3779b97f4a7c15U >> 32);  // Fibonacci hashing
    const auto bucket = [&](uint64_t k) -> Bucket& { return buckets_[(first + k) & (buckets_.size() - 1)]; };
    for (uint64_t k = 0; k < count; ++k) {
      if (suppresses(bucket(k), candidate)) {
        return false;
      }
    }
    for (uint64_t k = 0; k < count; ++k) {
      bucket(k).add(candidate.box, static_cast<int>(kept_.size()));
    }
    kept_.push_back(candidate);
    return true;
  }

 private:
  static constexpr int kLanes = BoxLanes<T>::kCount;

  struct Bucket {
    std::vector<BoxLanes<T>> hulls;
    std::vector<int> places;  // in kept_

    void add(const Box& box, int place) {
      const auto lane = static_cast<int>(places.size() % kLanes);
      (lane == 0 ? hulls.emplace_back() : hulls.back()).set(lane, box);
      places.push_back(place);
    }
  };

  // True wherever the IoU exceeds the threshold, and needs no division.
  template <class V>
  ROI_OPS_INLINE auto may_suppress(const UprightIouBox<V>& a, const UprightIouBox<V>& b) const {
    if constexpr (Box::kRotated) {
      return hulls_meet(a, b);
    } else {
      const V shared = intersection(a, b);
      return (shared > 0) & (shared >= threshold_ * ((a.area + b.area) - shared));
    }
  }

  bool suppresses(const Bucket& bucket, const Candidate<Box>& candidate) const {
    const BoxLanes<T> repeated(candidate.box);
    for (size_t first = 0; first < bucket.places.size(); first += kLanes) {
      const auto mask = may_suppress(bucket.hulls[first / kLanes].boxes, repeated.boxes);
      if (ROI_OPS_RARELY(any_lane(mask))) {
        for (size_t k = first; k < std::min(first + kLanes, bucket.places.size()); ++k) {
          if (mask[k - first] != 0 && kept_[bucket.places[k]].suppresses(candidate, threshold_)) {
            return true;
          }
        }
      }
    }
    return false;
  }

  std::vector<Bucket> buckets_;
  std::vector<Candidate<Box>> kept_;
  double stripes_per_pixel_ = 0;
  T threshold_ = 0;
};

struct Ranked {
  double score;
  int row;

  bool operator<(const Ranked& other) const { return score > other.score || (score == other.score && row < other.row); }
};

template <class Box>
struct Workspace {
  std::vector<Ranked> order;
  KeptBoxes<Box> kept;
};

template <class Box, class T = typename Box::Value>
void suppress_in_image(const NmsCall& call, const select::CpuNmsPlan& plan, int64_t image, Workspace<Box>& workspace) {
  std::vector<Ranked>& order = workspace.order;
  order.clear();
  double widths = 0;
  for (int row = 0; row < call.boxes.count; ++row) {
    if (const double score = call.score(image, row); call.takes_part(score)) {
      order.push_back({score, row});
      const Box box = load_box<Box>(call.boxes, call.format, image, row);
      widths += greater(0.0, static_cast<double>(box.x2) - box.x1);
    }
  }
  std::sort(order.begin(), order.end());
  // With stripes twice as wide as the mean box, a box lies in few buckets on average, whatever the sizes.
  const double mean_width = widths / static_cast<double>(std::max<size_t>(order.size(), 1));
  workspace.kept.restart(plan.buckets, clamped(2 * mean_width, 1e-300, 1e300), static_cast<T>(call.iou_threshold));

  int64_t* indices = call.indices + image * call.max_kept;
  int count = 0;
  for (auto next = order.begin(); next != order.end() && count < call.max_kept; ++next) {
    const auto candidate = Candidate<Box>::load(call, image, next->row);
    if (candidate.is_finite() && workspace.kept.keep(candidate)) {
      indices[count++] = next->row;
    }
  }
  std::fill(indices + count, indices + call.max_kept, -1);
  call.counts[image] = count;
}

}  // namespace

void suppress(const NmsCall& call, const select::CpuNmsPlan& plan, c10::ScalarType dtype) {
  with_box_type(dtype == c10::kDouble, call.format, [&](auto box) {
    using State = Workspace<decltype(box)>;
    run_tasks<State>(call.images, [&](int64_t image, State& state) { suppress_in_image(call, plan, image, state); });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
