#include "ir/mesh/ragged_exchange.h"

#include <algorithm>

namespace meshloom {

std::vector<RaggedExchange::Move> RaggedExchange::Into(int64_t target) const {
  const int64_t slices = lists.size() / (devices * kListCount);
  const int64_t each = slices / devices;
  const auto entry = [&](int64_t device, List list, int64_t peer, int64_t slice) {
    return lists[(device * kListCount + list) * slices + peer * each + slice];
  };
  std::vector<Move> moves;
  for (int64_t source = 0; source < devices; ++source) {
    for (int64_t slice = 0; slice < each; ++slice) {
      const int64_t from = entry(source, kInputOffsets, target, slice);
      const int64_t to = entry(source, kOutputOffsets, target, slice);
      if (from < 0 || to < 0) continue;
      const int64_t rows = std::min({entry(source, kSendSizes, target, slice),
                                     entry(target, kReceiveSizes, source, slice),
                                     operand_rows - from, output_rows - to});
      if (rows <= 0) continue;
      moves.push_back({source, target, from * row_size, to * row_size, rows * row_size});
    }
  }
  // Transfers run at once, so two that met would race.
  std::ranges::stable_sort(moves, {}, &Move::to);
  for (size_t i = 1; i < moves.size(); ++i) {
    moves[i - 1].size = std::min(moves[i - 1].size, moves[i].to - moves[i - 1].to);
  }
  std::erase_if(moves, [](const Move& move) { return move.size == 0; });
  return moves;
}

std::vector<RaggedExchange::Move> RaggedExchange::OutOf(int64_t source) const {
  std::vector<Move> moves;
  // Each device starts with its successor, so that no link gets everyone's first message.
  for (int64_t distance = 1; distance <= devices; ++distance) {
    for (const Move& move : Into((source + distance) % devices)) {
      if (move.source == source) moves.push_back(move);
    }
  }
  return moves;
}

}  // namespace meshloom
