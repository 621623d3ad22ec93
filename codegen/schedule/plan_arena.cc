#include "codegen/schedule/plan_arena.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "codegen/schedule/dependences.h"
#include "runtime/host/steps.h"

namespace meshloom {
namespace {

constexpr BufferId kArena = -1;
// Using a result's buffer makes a program harder to read, which a smaller saving does not justify.
constexpr int64_t kWorthMovingBytes = 1 << 20;

struct Tenant {
  BufferId buffer = -1;
  int64_t bytes = 0;
  int start = 0;
  int end = 0;
  BufferId home = kArena;
  int64_t offset = 0;
};

// Memory that tenants can have until the time `until`.
struct Premises {
  BufferId buffer = kArena;
  int64_t bytes = INT64_MAX;
  int until = INT32_MAX;
  std::vector<Tenant> tenants;  // By offset.

  // Takes the tenant into the lowest gap that fits.
  bool Admit(Tenant& tenant) {
    if (tenant.end > until || tenant.bytes > bytes) return false;
    int64_t offset = 0;
    for (const Tenant& other : tenants) {
      if (other.end < tenant.start || other.start > tenant.end) continue;
      if (other.offset >= offset + tenant.bytes) break;
      offset = std::max(offset, other.offset + other.bytes);
    }
    if (offset > bytes - tenant.bytes) return false;
    tenant.home = buffer;
    tenant.offset = offset;
    tenants.insert(std::ranges::upper_bound(tenants, offset, {}, &Tenant::offset), tenant);
    return true;
  }
};

struct Survey {
  std::vector<Tenant> tenants;
  std::vector<Premises> results;

  Survey(const HostProgram& program, MemorySpace space) {
    std::vector<int> starts(program.buffers.size());
    std::vector<bool> touched(program.buffers.size());
    int time = 0;
    for (const Step& outer : program.steps) {
      for (const auto& [view, writes] : AccessesOf(outer, program)) {
        const Buffer& buffer = program.buffers[view.buffer];
        if (buffer.kind != Buffer::Kind::kResult || buffer.space != space || touched[view.buffer])
          continue;
        touched[view.buffer] = true;
        // Later transfers into the buffer are ordered after this write, and so after the tenants.
        if (outer.stream == Stream::kCompute && view.byte_size() == buffer.bytes) {
          results.push_back({view.buffer, buffer.bytes, time});
        }
      }
      ForEachNestedStep(outer, [&](const Step& step) {
        const auto* allocate = std::get_if<Allocate>(&step.action);
        const auto* free = std::get_if<Free>(&step.action);
        if (allocate != nullptr && program.buffers[allocate->buffer].space == space) {
          starts[allocate->buffer] = ++time;
        } else if (free != nullptr && program.buffers[free->buffer].space == space) {
          const int64_t bytes = RoundUp(program.buffers[free->buffer].bytes, kBufferAlignment);
          tenants.push_back({free->buffer, bytes, starts[free->buffer], ++time});
        }
      });
    }
    // Largest first: the small ones then fill the gaps.
    std::ranges::sort(tenants, {}, [](const Tenant& tenant) {
      return std::tuple(-tenant.bytes, tenant.start - tenant.end, tenant.start);
    });
    std::erase_if(results, [](const Premises& result) { return result.bytes < kWorthMovingBytes; });
  }
};

// Returns the size of the arena. Only those tenants go elsewhere that `may_move` allows.
int64_t House(std::vector<Tenant>& tenants, std::vector<Premises> results,
              absl::FunctionRef<bool(const Tenant&)> may_move) {
  Premises arena;
  int64_t size = 0;
  for (Tenant& tenant : tenants) {
    const auto admits = [&](Premises& result) { return result.Admit(tenant); };
    if (may_move(tenant) && std::ranges::any_of(results, admits)) continue;
    arena.Admit(tenant);
    size = std::max(size, tenant.offset + tenant.bytes);
  }
  return size;
}

int64_t House(std::vector<Tenant>& tenants) {
  return House(tenants, {}, [](const Tenant&) { return false; });
}

int BusiestTime(const std::vector<Tenant>& tenants) {
  std::vector<int64_t> change(2 * tenants.size() + 1);
  for (const Tenant& tenant : tenants) {
    change[tenant.start] = tenant.bytes;
    change[tenant.end] = -tenant.bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max_element(change) - change.begin();
}

void Relocate(Block& block, const std::vector<const Tenant*>& moved, HostProgram& program) {
  std::erase_if(block, [&](const Step& step) {
    const auto* allocate = std::get_if<Allocate>(&step.action);
    const auto* free = std::get_if<Free>(&step.action);
    return (allocate && moved[allocate->buffer]) || (free && moved[free->buffer]);
  });
  for (Step& step : block) {
    ForEachMutableView(step, program.kernels, [&](View& view) {
      const Tenant* tenant = moved[view.buffer];
      if (tenant == nullptr) return;
      program.buffers[tenant->home].may_be_unwritten |=
          program.buffers[view.buffer].may_be_unwritten;
      view.buffer = tenant->home;
      view.offset = view.offset + tenant->offset;
    });
    for (Block* inner : BlocksOf(step)) Relocate(*inner, moved, program);
  }
}

}  // namespace

Dims PlanArena(HostProgram& program) {
  std::vector<Tenant> on_host = Survey(program, MemorySpace::kHost).tenants;
  program.host_arena_bytes = House(on_host);
  for (const Tenant& tenant : on_host) program.buffers[tenant.buffer].arena_offset = tenant.offset;

  const Survey survey(program, MemorySpace::kDevice);
  std::vector<Tenant> best = survey.tenants;
  program.arena_bytes = House(best);
  if (!survey.results.empty()) {
    // Either those that make the peak go first, or whichever fit.
    const int busiest = BusiestTime(best);
    for (const bool peak_only : {true, false}) {
      std::vector<Tenant> tenants = survey.tenants;
      const int64_t bytes = House(tenants, survey.results, [&](const Tenant& tenant) {
        return !peak_only || (tenant.start <= busiest && busiest < tenant.end);
      });
      if (bytes + kWorthMovingBytes > program.arena_bytes) continue;
      program.arena_bytes = bytes;
      best = std::move(tenants);
    }
  }
  std::vector<const Tenant*> moved(program.buffers.size());
  Dims lent(program.buffers.size());
  for (const Tenant& tenant : best) {
    program.buffers[tenant.buffer].arena_offset = tenant.offset;
    if (tenant.home == kArena) continue;
    moved[tenant.buffer] = &tenant;
    lent[tenant.home] = std::max(lent[tenant.home], tenant.offset + tenant.bytes);
  }
  Relocate(program.steps, moved, program);
  return lent;
}

}  // namespace meshloom
