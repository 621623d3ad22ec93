#include "ir/text/fields.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

namespace meshloom::text {
namespace {

// Fields that must be given, and so are always printed.
constexpr absl::string_view kRequired[] = {"custom_call_target",
                                           "dim_labels",
                                           "dimension",
                                           "direction",
                                           "dynamic_slice_sizes",
                                           "exponent_bits",
                                           "fft_length",
                                           "fft_type",
                                           "index",
                                           "index_vector_dim",
                                           "iota_dimension",
                                           "k",
                                           "kind",
                                           "mantissa_bits",
                                           "num_carries",
                                           "slice",
                                           "source_target_pairs",
                                           "values"};

// Others that XLA's parser wants to see even at their defaults.
constexpr absl::string_view kAlwaysPrinted[] = {
    "collapsed_slice_dims", "inserted_window_dims",
    "offset_dims",          "scatter_dims_to_operand_dims",
    "slice_sizes",          "start_index_map",
    "update_window_dims"};

bool IsAmong(absl::Span<const absl::string_view> keys, absl::string_view key) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

// An enum's spellings. It is printed with the first that stands for its value.
template <typename T>
using Spellings = std::vector<std::pair<absl::string_view, T>>;

// Pairs `words` with an enum's values, in order.
template <typename T>
Spellings<T> InOrder(std::initializer_list<absl::string_view> words, Spellings<T> others = {}) {
  Spellings<T> spellings;
  for (absl::string_view word : words) spellings.emplace_back(word, T(spellings.size()));
  spellings.insert(spellings.end(), others.begin(), others.end());
  return spellings;
}

auto SpellingsOf(Comparison /*tag*/) {
  return InOrder<Comparison>({"EQ", "NE", "LT", "LE", "GT", "GE"});
}
auto SpellingsOf(FloatOrder /*tag*/) {
  using enum FloatOrder;
  return InOrder<FloatOrder>(
      {"FLOAT", "TOTALORDER", "WEAK"},
      {{"PARTIAL", kPartial}, {"TOTAL", kTotal}, {"SIGNED", kPartial}, {"UNSIGNED", kPartial}});
}
auto SpellingsOf(RngAlgorithm /*tag*/) {
  return InOrder<RngAlgorithm>({"rng_default", "rng_philox", "rng_three_fry"});
}
auto SpellingsOf(FftType /*tag*/) { return InOrder<FftType>({"FFT", "IFFT", "RFFT", "IRFFT"}); }
auto SpellingsOf(Transposition /*tag*/) {
  return InOrder<Transposition>({"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"});
}
auto SpellingsOf(FusionKind /*tag*/) {
  using enum FusionKind;
  return InOrder<FusionKind>({"kLoop", "kMatmul", "kContraction"},
                             {{"kInput", kLoop}, {"kOutput", kLoop}, {"kCustom", kLoop}});
}
auto SpellingsOf(RingDescriptor::Direction /*tag*/) {
  return InOrder<RingDescriptor::Direction>({"forward", "bidirectional"});
}
auto SpellingsOf(OperandPrecision /*tag*/) {
  using enum OperandPrecision;
  return InOrder<OperandPrecision>({"default", "high", "highest"},
                                   {{"DEFAULT", kDefault}, {"HIGH", kHigh}, {"HIGHEST", kHighest}});
}
auto SpellingsOf(DotAlgorithm /*tag*/) {
  Spellings<DotAlgorithm> spellings;
  for (const DotAlgorithmInfo& info : DotAlgorithms()) {
    spellings.emplace_back(info.name, DotAlgorithm(spellings.size()));
  }
  return spellings;
}

// The parts of `window={...}`. Each gives one number a dimension, except that `pad` gives two.
struct WindowPart {
  absl::string_view key;
  int64_t WindowDim::* member;
};
constexpr WindowPart kWindowParts[] = {{"size", &WindowDim::size},
                                       {"stride", &WindowDim::stride},
                                       {"pad", &WindowDim::pad_low},
                                       {"lhs_dilate", &WindowDim::base_dilation},
                                       {"rhs_dilate", &WindowDim::window_dilation},
                                       {"rhs_reversal", nullptr}};

// The letters of the first two labels of a convolution's arrays; the others are digits.
constexpr absl::string_view kFeatureLetters = "bf";
constexpr absl::string_view kKernelLetters = "oi";

class ValueReader {
 public:
  ValueReader(Reader& in, PlacementReader& placement) : in_(in), placement_(placement) {}

  void Read(int64_t& value) { value = in_.Integer(); }
  void Read(double& value) {
    const size_t start = in_.offset();
    if (!absl::SimpleAtod(in_.StringOrRawValue(), &value)) {
      in_.Fail(start, BadInput("expected a number"));
    }
  }
  void Read(bool& value) { value = in_.Bool(); }
  void Read(Dims& value) { value = in_.Integers("{}"); }
  void Read(std::string& value) { value = in_.StringOrRawValue(); }
  void Read(DeviceGroups& value) { value = placement_.ReadGroups(); }

  template <typename T>
  void Read(std::optional<T>& value) {
    Read(value.emplace());
  }

  template <typename T>
    requires std::is_enum_v<T>
  void Read(T& value) {
    value = ReadChoice(SpellingsOf(value));
  }

  void Read(OperandPrecision& value) {
    in_.List("{}", [&] { value = std::max(value, ReadChoice(SpellingsOf(value))); });
  }

  void Read(std::vector<Dims>& lists) {
    in_.List("{}", [&] { Read(lists.emplace_back()); });
  }

  void Read(DevicePairs& pairs) {
    in_.List("{}", [&] {
      const size_t start = in_.offset();
      const Dims pair = in_.Integers("{}");
      if (pair.size() != 2) return in_.Fail(start, BadInput("expected {source,target}"));
      pairs.push_back({pair[0], pair[1]});
    });
  }

  void Read(std::vector<SliceRange>& ranges) {
    in_.List("{}", [&] {
      SliceRange& range = ranges.emplace_back();
      in_.Expect("[");
      range.start = in_.Integer();
      in_.Expect(":");
      range.limit = in_.Integer();
      if (in_.Try(":")) range.stride = in_.Integer();
      in_.Expect("]");
    });
  }

  void Read(std::vector<Padding>& padding) {
    for (const Dims& dim : ReadPerDimension(2, 3)) {
      padding.push_back({dim[0], dim[1], dim.size() == 3 ? dim[2] : 0});
    }
  }

  void Read(Window& window) {
    in_.Record([&](absl::string_view key) {
      const size_t start = in_.offset();
      const auto* part = std::find_if(std::begin(kWindowParts), std::end(kWindowParts),
                                      [&](const WindowPart& each) { return each.key == key; });
      if (part == std::end(kWindowParts)) {
        return in_.Fail(start, BadInput("a window has no '", key, "'"));
      }
      const size_t numbers = key == "pad" ? 2 : 1;
      const std::vector<Dims> dims = ReadPerDimension(numbers, numbers);
      if (window.empty()) window.resize(dims.size());
      if (window.size() != dims.size()) {
        return in_.Fail(start, BadInput("expected ", window.size(), " dimensions here too"));
      }
      for (size_t i = 0; i < dims.size(); ++i) {
        if (part->member == nullptr) {
          window[i].reversed = dims[i][0] != 0;
        } else {
          window[i].*part->member = dims[i][0];
        }
        if (numbers == 2) window[i].pad_high = dims[i][1];
      }
    });
  }

  void Read(ConvolutionLabels& labels) {
    const size_t start = in_.offset();
    const std::vector<absl::string_view> parts =
        absl::StrSplit(in_.Atom("dimension labels"), absl::ByAnyChar("_->"));
    if (parts.size() != 4 || !parts[2].empty()) {
      return in_.Fail(start, BadInput("expected labels such as b01f_01io->b01f"));
    }
    labels = {Positions(start, parts[0], kFeatureLetters),
              Positions(start, parts[1], kKernelLetters),
              Positions(start, parts[3], kFeatureLetters)};
  }

  void Read(RingDescriptor& ring) {
    in_.Record([&](absl::string_view key) {
      if (key == "groups") return Read(ring.groups);
      if (key == "direction") return Read(ring.direction);
      if (key == "chunks") return Read(ring.chunks);
      if (key == "nodes") return Read(ring.nodes);
      in_.Fail(in_.offset(), BadInput("a ring has no '", key, "'"));
    });
  }

 private:
  template <typename T>
  T ReadChoice(const Spellings<T>& spellings) {
    std::vector<absl::string_view> words;
    for (const auto& [word, value] : spellings) {
      if (in_.TryWord(word)) return value;
      words.push_back(word);
    }
    in_.FailExpecting(absl::StrCat("one of ", absl::StrJoin(words, ", ")));
    return {};
  }

  // `1_2x3_4`: for each dimension, from `fewest` to `most` numbers.
  std::vector<Dims> ReadPerDimension(size_t fewest, size_t most) {
    std::vector<Dims> dims;
    do {
      const size_t start = in_.offset();
      Dims& numbers = dims.emplace_back();
      do {
        numbers.push_back(in_.Integer());
      } while (in_.TryAdjoining('_'));
      if (numbers.size() < fewest || numbers.size() > most) {
        in_.Fail(start, BadInput("expected ", fewest, " numbers joined by '_'"));
      }
    } while (in_.TryAdjoining('x'));
    if (!in_.ok()) dims.clear();
    return dims;
  }

  Dims Positions(size_t start, absl::string_view labels, absl::string_view letters) {
    const std::string order = absl::StrCat(letters, "0123456789");
    Dims positions;
    for (char label : order.substr(0, labels.size())) positions.push_back(labels.find(label));
    if (positions.size() != labels.size() || labels.size() < 2 || Contains(positions, -1)) {
      in_.Fail(start, BadInput("'", labels, "' must have each of '", letters,
                               "' and a digit for each spatial dimension"));
    }
    return positions;
  }

  Reader& in_;
  PlacementReader& placement_;
};

std::string Text(int64_t value) { return absl::StrCat(value); }
std::string Text(double value) { return absl::StrFormat("%.17g", value); }
std::string Text(bool value) { return value ? "true" : "false"; }
std::string Text(const Dims& value) { return absl::StrCat("{", absl::StrJoin(value, ","), "}"); }
std::string Text(const std::string& value) { return Quoted(value); }
std::string Text(const DeviceGroups& value) { return value.ToString(); }

template <typename T>
  requires std::is_enum_v<T>
std::string Text(T value) {
  return std::string(SpellingsOf(value)[static_cast<int>(value)].first);
}

std::string Text(OperandPrecision value) {
  const std::string word = Text<OperandPrecision>(value);
  return absl::StrCat("{", word, ",", word, "}");
}

std::string Text(const std::vector<Dims>& lists) {
  const auto append = [](std::string* out, const Dims& list) { *out += Text(list); };
  return absl::StrCat("{", absl::StrJoin(lists, ",", append), "}");
}

std::string Text(const DevicePairs& pairs) {
  const auto append = [](std::string* out, const DevicePair& pair) {
    absl::StrAppend(out, "{", pair.source, ",", pair.target, "}");
  };
  return absl::StrCat("{", absl::StrJoin(pairs, ",", append), "}");
}

std::string Text(const std::vector<SliceRange>& ranges) {
  const auto append = [](std::string* out, const SliceRange& range) {
    absl::StrAppend(out, "[", range.start, ":", range.limit,
                    range.stride == 1 ? "" : absl::StrCat(":", range.stride), "]");
  };
  return absl::StrCat("{", absl::StrJoin(ranges, ", ", append), "}");
}

std::string Text(const std::vector<Padding>& padding) {
  return absl::StrJoin(padding, "x", [](std::string* out, const Padding& dim) {
    absl::StrAppend(out, dim.low, "_", dim.high);
    if (dim.interior != 0) absl::StrAppend(out, "_", dim.interior);
  });
}

std::string Text(const Window& window) {
  std::vector<std::string> parts;
  for (const WindowPart& part : kWindowParts) {
    const auto append = [&](std::string* out, const WindowDim& dim) {
      absl::StrAppend(out, part.member == nullptr ? dim.reversed : dim.*part.member);
      if (part.key == "pad") absl::StrAppend(out, "_", dim.pad_high);
    };
    const std::string text = absl::StrJoin(window, "x", append);
    if (part.key == "size" || text != absl::StrJoin(Window(window.size()), "x", append)) {
      parts.push_back(absl::StrCat(part.key, "=", text));
    }
  }
  return absl::StrCat("{", absl::StrJoin(parts, " "), "}");
}

std::string LabelText(const Dims& positions, absl::string_view letters) {
  std::string labels;
  for (int64_t label : InversePermutation(positions)) {
    labels += label < 2 ? letters[label] : static_cast<char>('0' + label - 2);
  }
  return labels;
}

std::string Text(const ConvolutionLabels& labels) {
  return absl::StrCat(LabelText(labels.input, kFeatureLetters), "_",
                      LabelText(labels.kernel, kKernelLetters), "->",
                      LabelText(labels.output, kFeatureLetters));
}

std::string Text(const RingDescriptor& ring) {
  return absl::StrCat("{groups=", Text(ring.groups), " direction=", Text(ring.direction),
                      " chunks=", ring.chunks,
                      ring.nodes > 1 ? absl::StrCat(" nodes=", ring.nodes) : "", "}");
}

template <typename T>
std::string Text(const std::optional<T>& value) {
  return Text(*value);
}

// Appends the fields of `attrs` that differ from those of a default T.
template <typename T>
void AppendChangedFields(const T& attrs, std::string& out) {
  const T defaults;
  std::vector<const void*> default_fields;
  T::Fields(defaults,
            [&](const char* /*key*/, const auto& field) { default_fields.push_back(&field); });
  size_t next = 0;
  T::Fields(attrs, [&]<typename Field>(const char* key, const Field& field) {
    const bool is_default = field == *static_cast<const Field*>(default_fields[next++]);
    const bool is_wanted = std::is_same_v<T, DimensionsAttrs> || std::is_same_v<T, RngAttrs> ||
                           IsAmong(kRequired, key) || IsAmong(kAlwaysPrinted, key);
    if (is_default && !is_wanted) return;
    absl::StrAppend(&out, ", ", key, "=", Text(field));
  });
}

}  // namespace

bool ReadField(Reader& in, PlacementReader& placement, absl::string_view key, Attributes& attrs) {
  // Newer XLA calls a comparison's type its order.
  if (key == "order" && std::holds_alternative<CompareAttrs>(attrs)) key = "type";
  bool found = false;
  const auto read_if_named = [&](absl::string_view name, auto& field) {
    if (name != key) return;
    ValueReader(in, placement).Read(field);
    found = true;
  };
  std::visit([&]<typename T>(T& each) { T::Fields(each, read_if_named); }, attrs);
  return found;
}

const char* MissingField(const Attributes& attrs, absl::Span<const absl::string_view> keys) {
  const char* missing = nullptr;
  const auto check = [&](const char* name, const auto& /*field*/) {
    if (!IsAmong(keys, name) && IsAmong(kRequired, name)) missing = name;
  };
  std::visit([&]<typename T>(const T& each) { T::Fields(each, check); }, attrs);
  return missing;
}

Attrs ToAttrs(Attributes attrs) {
  if (std::holds_alternative<NoAttrs>(attrs)) return {};
  return std::visit([](auto& each) { return Attrs(std::move(each)); }, attrs);
}

void AppendFields(const Attributes& attrs, std::string& out) {
  std::visit([&](const auto& each) { AppendChangedFields(each, out); }, attrs);
}

FrontendAttributes ReadFrontendAttributes(Reader& in) {
  FrontendAttributes attributes;
  in.Record([&](absl::string_view key) { attributes.emplace_back(key, in.StringOrRawValue()); });
  return attributes;
}

void AppendFrontendAttributes(const FrontendAttributes& attributes, std::string& out) {
  if (attributes.empty()) return;
  const auto append = [](std::string* text, const auto& attribute) {
    const auto& [key, value] = attribute;
    const bool is_name = IsNameStart(key[0]) && std::ranges::all_of(key, IsNameCharacter);
    absl::StrAppend(text, is_name ? key : Quoted(key), "=", Quoted(value));
  };
  absl::StrAppend(&out, ", frontend_attributes={", absl::StrJoin(attributes, ",", append), "}");
}

}  // namespace meshloom::text
