#include "runtime/host/printer.h"

#include <variant>
#include <vector>

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace meshloom {
namespace {

// Lists of devices are cut short, so that a step stays one readable line on a large mesh.
std::string Shortened(std::string text) {
  constexpr size_t kLongest = 100;
  if (text.size() > kLongest) text.replace(text.rfind(',', kLongest), text.npos, ",...}");
  return text;
}

std::string ViewsText(absl::Span<const View> views) {
  return absl::StrJoin(views, ", ",
                       [](std::string* out, const View& view) { *out += ViewText(view); });
}

std::string PairsText(const DevicePairs& pairs) {
  const auto format = [](std::string* out, const DevicePair& pair) {
    absl::StrAppend(out, pair.source, ">", pair.target);
  };
  return Shortened(absl::StrCat("{", absl::StrJoin(pairs, ",", format), "}"));
}

// Spells each kind of action. Indices are checked, since the verifier quotes faulty steps.
class ActionText {
 public:
  explicit ActionText(const HostProgram& program) : program_(program) {}

  std::string operator()(const Upload& upload) const {
    return absl::StrCat("upload ", BufferText(upload.buffer), " <- arg", upload.argument);
  }

  std::string operator()(const Download& download) const {
    return absl::StrCat("download out", download.result, " <- b", download.buffer);
  }

  std::string operator()(const Allocate& allocate) const {
    return absl::StrCat("allocate ", BufferText(allocate.buffer));
  }

  std::string operator()(const Free& free) const { return absl::StrCat("free b", free.buffer); }

  std::string operator()(const Launch& launch) const { return "launch " + CallText(launch); }

  std::string operator()(const Matmul& matmul) const {
    const auto format = [this](std::string* out, const MatrixProduct& product) {
      *out += ProductText(product);
    };
    return absl::StrCat("matmul ", matmul.allow_tf32 ? "tf32 " : "",
                        absl::StrJoin(matmul.products, "; ", format));
  }

  std::string operator()(const Collective& collective) const {
    const auto format = [](std::string* out, const Transfer& transfer) {
      absl::StrAppend(out, ViewText(transfer.receive), " <- ", ViewText(transfer.send));
      if (!transfer.pairs.empty()) absl::StrAppend(out, " pairs=", PairsText(transfer.pairs));
    };
    constexpr const char* kCombiners[] = {"sum ", "product ", "minimum ", "maximum "};
    const bool reduces = collective.kind == Collective::Kind::kAllReduce ||
                         collective.kind == Collective::Kind::kReduceScatter;
    std::string text =
        absl::StrCat(Name(collective.kind), " ",
                     reduces ? kCombiners[static_cast<int>(collective.combiner)] : "",
                     absl::StrJoin(collective.transfers, "; ", format));
    if (collective.ragged_lists)
      absl::StrAppend(&text, " lists=", ViewText(*collective.ragged_lists));
    if (collective.kind != Collective::Kind::kPermute) {
      absl::StrAppend(&text, " groups=", Shortened(collective.groups.ToString()));
    }
    return text;
  }

  std::string operator()(const HostCopy& copy) const {
    const bool fetches = static_cast<size_t>(copy.to.buffer) < program_.buffers.size() &&
                         !program_.OnHost(copy.to.buffer);
    return absl::StrCat(fetches ? "to-device " : "to-host ", ViewText(copy.to), " <- ",
                        ViewText(copy.from));
  }

  std::string operator()(const CustomCall& call) const {
    return absl::StrCat("custom-call ", ViewsText(call.outputs), " <- \"",
                        absl::Utf8SafeCEscape(call.target), "\"(", ViewsText(call.inputs), ")");
  }

  std::string operator()(const Record& record) const {
    return absl::StrCat("record e", record.event);
  }

  std::string operator()(const Wait& wait) const { return absl::StrCat("wait e", wait.event); }

  std::string operator()(const Loop& loop) const {
    return absl::StrCat("loop i", loop.counter, loop.trips ? absl::StrCat(" < ", *loop.trips) : "");
  }

  std::string operator()(const Branch& branch) const {
    return "branch " + ViewText(branch.selector);
  }

  std::string BufferText(BufferId id) const {
    if (static_cast<size_t>(id) >= program_.buffers.size()) return absl::StrCat("b", id);
    const Buffer& buffer = program_.buffers[id];
    const bool in_arena = buffer.kind == Buffer::Kind::kTemporary;
    return absl::StrCat("b", id, " \"", absl::Utf8SafeCEscape(buffer.name), "\" ", buffer.bytes,
                        " bytes", in_arena ? absl::StrCat(" at ", buffer.arena_offset) : "",
                        program_.OnHost(id) ? " on the host" : "");
  }

  std::string KernelName(int kernel) const {
    if (static_cast<size_t>(kernel) >= program_.kernels.size()) return absl::StrCat("k", kernel);
    return program_.kernels[kernel].name;
  }

 private:
  std::string CallText(const Launch& launch) const {
    std::string text = absl::StrCat(KernelName(launch.kernel), "(", ViewsText(launch.arguments));
    for (const HostExpr& scalar : launch.scalars) absl::StrAppend(&text, ", ", scalar.ToString());
    return text + ")";
  }

  std::string ProductText(const MatrixProduct& product) const {
    std::string text = absl::StrCat(ViewText(product.lhs), " . ", ViewText(product.rhs));
    if (product.scale != 1) absl::StrAppend(&text, " * ", product.scale);
    for (const auto* factor : {&product.lhs_scale, &product.rhs_scale}) {
      if (*factor) absl::StrAppend(&text, " * ", ViewText(**factor));
    }
    for (const auto* term : {&product.addend, &product.bias}) {
      if (*term) absl::StrAppend(&text, " + ", ViewText(**term));
    }
    if (product.activation != Activation::kNone) {
      text = absl::StrCat(product.activation == Activation::kRelu ? "relu(" : "gelu(", text, ")");
    }
    if (product.epilogue) absl::StrAppend(&text, " then ", CallText(*product.epilogue));
    return product.out ? absl::StrCat(ViewText(*product.out), " <- ", text) : text;
  }

  const HostProgram& program_;
};

void PrintLine(absl::string_view stream, int depth, absl::string_view text, std::string& out) {
  absl::StrAppendFormat(&out, "  %-14s%*s%s\n", stream, 2 * depth, "", text);
}

void PrintBlock(const Block& block, const HostProgram& program, int depth, std::string& out) {
  for (const Step& step : block) {
    const bool does_work = !std::holds_alternative<Allocate>(step.action) &&
                           !std::holds_alternative<Free>(step.action);
    std::string text = StepText(step, program);
    if (does_work && step.origin && step.origin->line > 0) {
      absl::StrAppend(&text, "  // line ", step.origin->line);
    }
    PrintLine(does_work ? Name(step.stream) : "", depth, text, out);
    if (const auto* loop = std::get_if<Loop>(&step.action)) {
      PrintBlock(loop->condition, program, depth + 1, out);
      if (loop->predicate) {
        PrintLine(Name(step.stream), depth + 1, "while " + ViewText(*loop->predicate), out);
      }
      PrintBlock(loop->body, program, depth + 1, out);
    } else if (const auto* branch = std::get_if<Branch>(&step.action)) {
      for (size_t i = 0; i < branch->branches.size(); ++i) {
        PrintLine("", depth + 1, absl::StrCat("case ", i), out);
        PrintBlock(branch->branches[i], program, depth + 2, out);
      }
    }
  }
}

}  // namespace

absl::string_view Name(Stream stream) {
  constexpr absl::string_view kNames[kStreamCount] = {"compute", "communication", "copy"};
  return kNames[static_cast<int>(stream)];
}

absl::string_view Name(Collective::Kind kind) {
  constexpr absl::string_view kNames[] = {"all-gather", "reduce-scatter",     "all-reduce",
                                          "all-to-all", "collective-permute", "ragged-all-to-all"};
  return kNames[static_cast<int>(kind)];
}

std::string ViewText(const View& view) {
  std::string text = absl::StrCat("b", view.buffer);
  if (view.offset.AsConstant() != 0) absl::StrAppend(&text, "+", view.offset.ToString());
  absl::StrAppend(&text, ":", Name(view.type), "[", absl::StrJoin(view.dims, ","), "]");
  if (view.strides.size() != view.dims.size() || !view.is_dense()) {
    absl::StrAppend(&text, "{", absl::StrJoin(view.strides, ","), "}");
  }
  return text;
}

std::string StepText(const Step& step, const HostProgram& program) {
  return std::visit(ActionText(program), step.action);
}

std::string StepTitle(const Step& step, const HostProgram& program) {
  if (const auto* launch = std::get_if<Launch>(&step.action)) {
    return ActionText(program).KernelName(launch->kernel);
  }
  const std::string text = StepText(step, program);
  return text.substr(0, text.find(' '));
}

std::string SourceOp(const Step& step) {
  if (step.origin == nullptr) return "";
  const Origin& origin = *step.origin;
  const std::string& name = origin.op_name.empty() ? origin.instruction : origin.op_name;
  if (!origin.user_file.empty()) {
    return absl::StrCat(name, " (", origin.user_file, ":", origin.user_line, ")");
  }
  return origin.line > 0 ? absl::StrCat(name, " (line ", origin.line, ")") : name;
}

std::string CollectiveTitle(const Step& step) {
  const std::string source = SourceOp(step);
  return absl::StrCat("the ", Name(std::get<Collective>(step.action).kind), " of step ", step.id,
                      source.empty() ? "" : " for ", source);
}

std::string Print(const HostProgram& program) {
  std::string out = absl::StrCat("program ", program.name, ", devices=", program.device_count,
                                 ", arena_bytes=", program.arena_bytes,
                                 program.host_arena_bytes > 0
                                     ? absl::StrCat(", host_arena_bytes=", program.host_arena_bytes)
                                     : "",
                                 ", windowed_loops=", program.windowed_loops, "\n");
  for (BufferId id = 0; id < program.buffers.size(); ++id) {
    const Buffer::Kind kind = program.buffers[id].kind;
    if (kind != Buffer::Kind::kConstant && kind != Buffer::Kind::kResult) continue;
    PrintLine("", 0,
              absl::StrCat(kind == Buffer::Kind::kConstant ? "constant " : "result ",
                           ActionText(program).BufferText(id)),
              out);
  }
  PrintBlock(program.steps, program, 0, out);
  for (const Kernel& kernel : program.kernels) absl::StrAppend(&out, "\n", Print(kernel));
  return out;
}

}  // namespace meshloom
