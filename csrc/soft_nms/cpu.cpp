// Soft NMS on the CPU. A thread takes a group. For each box that it keeps, one pass of vectors lowers the other scores
// and finds the greatest.
#include <algorithm>
#include <vector>

#include "core/cpu/tasks.h"
#include "iou/lanes.h"
#include "soft_nms/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class Box, class T = typename Box::Value>
class Group {
 public:
  SoftNmsTotals run(const SoftNmsCall& call, Range places) {
    const DecayRule<T> rule(call);
    const int64_t size = load(call, rule, places);
    int kept = 0;
    Box last = empty_box<Box>();
    for (; size <= kMaxSoftGroup && kept < call.max_kept; ++kept) {
      const auto [score, place] = lower_scores(rule, last);
      if (!rule.admits(score)) {
        break;
      }
      static_cast<T*>(call.new_scores)[rows_[place]] = score;
      last = boxes_[place];
      blocks_[place / kLanes].scores[place % kLanes] = kGone;
      blocks_[place / kLanes].hulls.set(place % kLanes, empty_box<Box>());
    }
    return {kept, size};
  }

 private:
  using Vector = typename BoxLanes<T>::Vector;
  static constexpr int kLanes = BoxLanes<T>::kCount;
  static constexpr T kGone = -1;

  struct Block {
    BoxLanes<T> hulls;
    Vector scores = Vector{} + kGone;
  };

  int load(const SoftNmsCall& call, const DecayRule<T>& rule, Range places) {
    blocks_.clear();
    boxes_.clear();
    rows_.clear();
    for (int place = places.begin; place < places.end; ++place) {
      const int row = call.row_at(place);
      const T score = call.score<T>(row);
      if (const Box box = load_box<Box>(call.boxes, call.format, 0, row); rule.admits(score) && box.area >= 0) {
        const auto lane = static_cast<int>(rows_.size() % kLanes);
        Block& block = lane == 0 ? blocks_.emplace_back() : blocks_.back();
        block.hulls.set(lane, box);
        block.scores[lane] = score;
        boxes_.push_back(box);
        rows_.push_back(row);
      }
    }
    return static_cast<int>(rows_.size());
  }

  // Returns the greatest score that is left, and its first place.
  std::pair<T, int> lower_scores(const DecayRule<T>& rule, const Box& kept) {
    const BoxLanes<T> repeated(kept);
    Vector best = Vector{} + kGone;
    decltype(best < best) best_block = {};
    int index = 0;
    for (Block& block : blocks_) {
      if (const auto meet = hulls_meet(repeated.boxes, block.hulls.boxes); any_lane(meet)) {
        Vector overlaps = {};
        if constexpr (Box::kRotated) {
          for (int k = 0; k < kLanes; ++k) {
            overlaps[k] = meet[k] != 0 ? iou(kept, boxes_[index * kLanes + k]) : 0;
          }
        } else {
          overlaps = iou(repeated.boxes, block.hulls.boxes);
        }
        block.scores *= rule.weight(overlaps);
      }
      best_block = block.scores > best ? index : best_block;
      best = greater(best, block.scores);
      ++index;
    }
    std::pair<T, int> found = {kGone, 0};
    for (int k = 0; k < kLanes; ++k) {
      const int place = static_cast<int>(best_block[k]) * kLanes + k;
      if (const T score = best[k]; score > found.first || (score == found.first && place < found.second)) {
        found = {score, place};
      }
    }
    return found;
  }

  std::vector<Block> blocks_;
  std::vector<Box> boxes_;
  std::vector<int> rows_;
};

}  // namespace

void decay_scores(const SoftNmsCall& call, const select::PlainPlan& /*plan*/, c10::ScalarType dtype) {
  std::vector<int> starts = {0};
  for (int place = 1; place <= call.boxes.count; ++place) {
    if (place == call.boxes.count || call.group_at(place) != call.group_at(place - 1)) {
      starts.push_back(place);
    }
  }
  std::vector<SoftNmsTotals> of_groups(starts.size() - 1);
  with_box_type(dtype == c10::kDouble, call.format, [&](auto box) {
    using State = Group<decltype(box)>;
    run_tasks<State>(static_cast<int64_t>(of_groups.size()), [&](int64_t index, State& group) {
      of_groups[index] = group.run(call, {starts[index], starts[index + 1]});
    });
  });
  for (const SoftNmsTotals& own : of_groups) {
    *call.totals = {call.totals->kept + own.kept, std::max(call.totals->largest_group, own.largest_group)};
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
