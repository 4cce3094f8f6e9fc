// Non-maximum suppression on the CPU. A thread takes an image, and compares each candidate with the boxes kept so far,
// a vector of them at a time. A hash grid (grid.h) spares it most of those.
#include <c10/util/bit_cast.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "core/cpu/tasks.h"
#include "iou/lanes.h"
#include "nms/grid.h"
#include "nms/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class Box, class T = typename Box::Value>
class KeptBoxes {
 public:
  void restart(int buckets, int most_kept, T threshold) {
    of_groups_.assign(buckets, {});
    of_cells_.assign(buckets, {});
    blocks_.clear();
    blocks_.reserve(buckets + most_kept / kLanes);
    kept_.clear();
    kept_.reserve(most_kept);
    levels_ = 0;
    threshold_ = threshold;
  }

  // A large grid outgrows the caches. This starts to load what a search will read, so that the misses of several
  // overlap.
  void prefetch(const Candidate<Box>& candidate) {
    const auto start = [&](const Bucket& bucket) {
      for (size_t byte = 0; bucket.head != kNone && byte < sizeof(Block); byte += kCacheLineBytes) {
        __builtin_prefetch(reinterpret_cast<const char*>(&blocks_[bucket.head]) + byte);
      }
      return false;
    };
    if (blocks_.size() * sizeof(Block) > kCachedBytes && candidate.is_finite()) {
      const Bucket& first = bucket_of(of_groups_, Grid::hash(candidate.group, 0, 0, 0));
      first.count < kFirstBoxes ? start(first) : any_bucket_near(candidate, start, [] { return true; });
    }
  }

  // Returns false if a kept box suppresses the candidate.
  bool keep(const Candidate<Box>& candidate) {
    if (candidate.box.area == 0) {
      return true;
    }
    const BoxLanes<T> repeated(candidate.box);
    Bucket* bucket = &bucket_of(of_groups_, Grid::hash(candidate.group, 0, 0, 0));
    if (suppresses(*bucket, candidate, repeated)) {
      return false;
    }
    if (bucket->count == kFirstBoxes) {
      const auto in_bucket = [&](const Bucket& near) { return suppresses(near, candidate, repeated); };
      const auto in_block = [&](const Block& block) { return suppresses(block, candidate, repeated); };
      if (any_bucket_near(candidate, in_bucket,
                          [&] { return std::any_of(blocks_.begin(), blocks_.end(), in_block); })) {
        return false;
      }
      const int level = Grid::level_of(candidate.box);
      bucket = &bucket_of(of_cells_, Grid::hash(candidate, level));
      levels_ |= GridLevels{1} << level;
    }
    const int lane = bucket->count++ % kLanes;
    if (lane == 0) {
      blocks_.emplace_back().next = std::exchange(bucket->head, static_cast<int>(blocks_.size()));
    }
    blocks_[bucket->head].hulls.set(lane, candidate.box);
    blocks_[bucket->head].places[lane] = static_cast<int>(kept_.size());
    kept_.push_back(candidate);
    return true;
  }

 private:
  // Cells are large, so that their boxes fill vectors.
  using Grid = BoxGrid<Box, /*LevelBits=*/3, /*CellBits=*/Box::kRotated ? 1 : 0>;
  static constexpr int kLanes = BoxLanes<T>::kCount;
  static constexpr int kNone = -1;
  static constexpr size_t kCachedBytes = 8 << 20;
  static constexpr size_t kCacheLineBytes = 64;

  // The first boxes of a group share a bucket, which is faster to search than the grid.
  static constexpr int kFirstBoxes = 128;

  struct Block {
    BoxLanes<T> hulls;
    int places[kLanes];  // in kept_
    int next;
  };

  // A linked list of blocks.
  struct Bucket {
    int head = kNone;
    int count = 0;
  };

  static Bucket& bucket_of(std::vector<Bucket>& buckets, unsigned hash) { return buckets[hash & (buckets.size() - 1)]; }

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

  ROI_OPS_INLINE bool suppresses(const Block& block, const Candidate<Box>& candidate,
                                 const BoxLanes<T>& repeated) const {
    const auto mask = may_suppress(block.hulls.boxes, repeated.boxes);
    if (ROI_OPS_RARELY(any_lane(mask))) {
      for (int k = 0; k < kLanes; ++k) {
        if (mask[k] != 0 && kept_[block.places[k]].suppresses(candidate, threshold_)) {
          return true;
        }
      }
    }
    return false;
  }

  ROI_OPS_INLINE bool suppresses(const Bucket& bucket, const Candidate<Box>& candidate,
                                 const BoxLanes<T>& repeated) const {
    for (int index = bucket.head; index != kNone; index = blocks_[index].next) {
      if (suppresses(blocks_[index], candidate, repeated)) {
        return true;
      }
    }
    return false;
  }

  // `test_all` answers instead, where there are more cells to search than blocks.
  template <class Test, class TestAll>
  ROI_OPS_INLINE bool any_bucket_near(const Candidate<Box>& candidate, Test test, TestAll test_all) {
    const int own_level = Grid::level_of(candidate.box);
    // Its own level is the likeliest. Large boxes come next, since their few cells may spare the search of many small
    // ones.
    for (GridLevels levels = levels_ & Grid::levels_near(candidate.box, threshold_); levels != 0;) {
      const int level = (levels >> own_level & 1) != 0 ? own_level : static_cast<int>(c10::llvm::Log2_64(levels));
      levels ^= GridLevels{1} << level;
      const GridCells cells = Grid::cells_near(candidate.box, level, threshold_);
      if (cells.count() > static_cast<float>(blocks_.size())) {
        return test_all();
      }
      for (int64_t y = cells.first.y; y <= cells.last.y; ++y) {
        for (int64_t x = cells.first.x; x <= cells.last.x; ++x) {
          if (test(bucket_of(of_cells_, Grid::hash(candidate.group, level, y, x)))) {
            return true;
          }
        }
      }
    }
    return false;
  }

  std::vector<Bucket> of_groups_;
  std::vector<Bucket> of_cells_;
  std::vector<Block> blocks_;
  std::vector<Candidate<Box>> kept_;
  GridLevels levels_ = 0;  // that hold a box
  T threshold_ = 0;
};

struct Ranked {
  uint64_t key;  // which rises as the score falls
  int row;
};

// A stable radix sort, since std::sort would take a third of the call. It skips the bytes that all keys share.
void sort_by_key(std::vector<Ranked>& items) {
  uint64_t differing = 0;
  for (const Ranked& item : items) {
    differing |= item.key ^ items[0].key;
  }
  std::vector<Ranked> sorted(items.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if (static_cast<uint8_t>(differing >> shift) != 0) {
      std::array<int, 256> places = {};
      for (const Ranked& item : items) {
        ++places[static_cast<uint8_t>(item.key >> shift)];
      }
      std::exclusive_scan(places.begin(), places.end(), places.begin(), 0);
      for (const Ranked& item : items) {
        sorted[places[static_cast<uint8_t>(item.key >> shift)]++] = item;
      }
      items.swap(sorted);
    }
  }
}

template <class Box>
struct Workspace {
  std::vector<Ranked> order;
  KeptBoxes<Box> kept;
};

template <class Box, class T = typename Box::Value>
void suppress_in_image(const NmsCall& call, const select::CpuNmsPlan& plan, int64_t image, Workspace<Box>& workspace) {
  std::vector<Ranked>& order = workspace.order;
  order.clear();
  for (int row = 0; row < call.boxes.count; ++row) {
    if (const double score = call.score(image, row); call.takes_part(score)) {
      order.push_back({falling_key<uint64_t>(score), row});
    }
  }
  sort_by_key(order);
  workspace.kept.restart(plan.buckets, std::min(static_cast<int>(order.size()), call.max_kept),
                         static_cast<T>(call.iou_threshold));

  int64_t* indices = call.indices + image * call.max_kept;
  int count = 0;
  constexpr size_t kBatch = 16;
  for (size_t first = 0; first < order.size() && count < call.max_kept; first += kBatch) {
    const size_t size = std::min(kBatch, order.size() - first);
    Candidate<Box> batch[kBatch];
    for (size_t k = 0; k < size; ++k) {
      batch[k] = Candidate<Box>::load(call, image, order[first + k].row);
    }
    std::for_each(batch, batch + size, [&](const Candidate<Box>& candidate) { workspace.kept.prefetch(candidate); });
    for (size_t k = 0; k < size && count < call.max_kept; ++k) {
      if (batch[k].is_finite() && workspace.kept.keep(batch[k])) {
        indices[count++] = order[first + k].row;
      }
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
