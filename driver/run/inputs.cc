#include "driver/run/inputs.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <system_error>
#include <utility>

#include <absl/strings/str_join.h>

#include "driver/run/array_names.h"
#include "ir/mesh/shards.h"
#include "ir/values/nibbles.h"
#include "ir/values/pairs.h"
#include "runtime/tensor_files/tensor_file.h"
#include "target/machine.h"

namespace meshloom {
namespace {

// Files have no good name for 4-bit types, so these may also come as a byte for each element, or as
// the bytes that they take in memory. Likewise complex numbers may come as pairs, and rare 8-bit
// floats as bf16.
bool CanStandFor(const NamedTensor& tensor, const Shape& wanted) {
  const Shape& given = tensor.value.shape();
  if (given == wanted || given == PairedShape(wanted)) return true;
  if (IsRareFloat8(wanted.type())) return given == wanted.WithType(ElementType::kBF16);
  if (!IsNibble(wanted.type())) return false;
  const bool unpacked = given.type() == ElementType::kS8 || given.type() == ElementType::kU8 ||
                        tensor.type_is_guessed;
  return (unpacked && given.dims() == wanted.dims()) || given == PackedShape(wanted);
}

// `given` can stand for `wanted`.
absl::StatusOr<Literal> ReadAs(const Literal& given, const Shape& wanted) {
  if (given.shape().type() == wanted.type() || IsNibble(given.shape().type()) ||
      given.shape().dims() != wanted.dims()) {
    return given.WithShape(wanted);
  }
  Literal packed = ConvertArray(given, wanted.type());
  for (int64_t i = 0, n = wanted.element_count(); i < n; ++i) {
    const double value = given.GetDouble(i);
    if (packed.GetDouble(i) == value || std::isnan(value)) continue;
    if (IsFloat(wanted.type()))
      return BadInput("it holds ", value, ", which is no ", Name(wanted.type()));
    return BadInput("it holds ", given.GetInteger(i), ", but ", Name(wanted.type()), " goes from ",
                    Literal::Lowest(wanted.type()).GetInteger(0), " to ",
                    Literal::Highest(wanted.type()).GetInteger(0));
  }
  return packed;
}

std::string Cure(const Shape& given, const Shape& wanted) {
  if (IsNibble(wanted.type())) {
    return absl::StrCat("give it as ", Info(wanted.type()).numpy_name,
                        ", int8 or uint8 of that shape, or packed as ",
                        PackedShape(wanted).ToString());
  }
  if (given.dims() == wanted.dims()) {
    const bool numpy_default =
        PartType(given.type()) == ElementType::kF64 || given.type() == ElementType::kS64;
    const bool in_numpy = !IsNarrowFloat(wanted.type()) || wanted.type() == ElementType::kF16;
    return absl::StrCat(numpy_default ? "NumPy defaults to float64 and int64; " : "",
                        "convert it with .astype(", in_numpy ? "np." : "jnp.",
                        Info(wanted.type()).numpy_name, ") before saving");
  }
  if (std::ranges::is_permutation(given.dims(), wanted.dims())) return "is it transposed?";
  if (given.element_count() == wanted.element_count()) return "reshape it before saving";
  return "files hold whole arrays, not shards, and `meshloom compile --emit=signature` lists the "
         "shapes that the module was exported for";
}

// Collects the arrays of files, each for its place in a signature.
class FileArrays {
 public:
  FileArrays(absl::Span<const ArraySpec> specs, absl::string_view prefix)
      : specs_(specs), names_(specs, prefix), arrays_(specs.size()), sources_(specs.size()) {}

  // Arrays that have no name stay out of the places in `reserved`.
  absl::Status Read(absl::Span<const std::string> files, DimSpan reserved = {}) {
    for (const std::string& file : files) MESHLOOM_TRY(ReadOne(file));
    Dims free = Complement(specs_.size(), reserved);
    std::erase_if(free, [&](int64_t i) { return arrays_[i].has_value(); });
    return PlaceUnnamed(std::move(free));
  }

  size_t by_position() const { return by_position_; }
  const ArrayNames& names() const { return names_; }
  std::vector<std::optional<Literal>>& arrays() { return arrays_; }

  // Of the arrays that have no place; empty if there are none.
  std::string Leftovers() const {
    std::vector<std::string> quoted;
    for (const std::string& name : unmatched_) {
      quoted.push_back(absl::StrCat("'", name, "'", quoted.size() < 4 ? names_.Suggest(name) : ""));
    }
    return quoted.empty() ? "" : "nothing in the module is named " + ShortList(quoted);
  }

 private:
  // They go in order if they fill every free place, and otherwise each to the only one that fits.
  absl::Status PlaceUnnamed(Dims free) {
    if (unnamed_.size() > free.size()) {
      return BadInput(
          unnamed_.back().name,
          " has no place: files without names outnumber the arrays that nothing else gives",
          free.empty() ? "" : ", which are ", names_.List(free), kDroppedArguments);
    }
    const bool in_order = unnamed_.size() == free.size();
    for (const NamedTensor& tensor : unnamed_) {
      const std::string& path = tensor.name;
      Dims fitting = free;
      std::erase_if(fitting, [&](int64_t i) { return !CanStandFor(tensor, specs_[i].shape); });
      if (!in_order && fitting.size() > 1) {
        return BadInput(path, " could be any of ", names_.List(fitting),
                        "; say which, as in NAME=", path);
      }
      const int64_t place = in_order || fitting.empty() ? free[0] : fitting[0];
      MESHLOOM_TRY(Place(place, path, tensor));
      std::erase(free, place);
    }
    return absl::OkStatus();
  }

  absl::Status ReadOne(const std::string& file) {
    const std::string path = PathIn(file);
    MESHLOOM_ASSIGN(const NamedTensors tensors, ReadTensorFile(path, MachineMemoryBytes() / 2));
    if (path != file) return PlaceAs(file.substr(0, file.find('=')), path, tensors);
    for (const NamedTensor& tensor : tensors) {
      const std::string& name = tensor.name;
      const bool npy = name.empty();
      const std::string called = npy ? std::filesystem::path(path).stem().string() : name;
      const absl::StatusOr<std::optional<int64_t>> index = names_.Find(called);
      by_position_ += names_.IsPosition(called) ? 1 : 0;
      if (!index.ok()) return BadInput(path, ": ", index.status().message());
      if (*index) {
        MESHLOOM_TRY(Place(**index, npy ? path : absl::StrCat("'", name, "' in ", path), tensor));
      } else if (npy) {
        unnamed_.emplace_back(tensor).name = path;
      } else {
        unmatched_.push_back(name);
      }
    }
    return absl::OkStatus();
  }

  absl::Status PlaceAs(const std::string& name, const std::string& path,
                       const NamedTensors& tensors) {
    if (tensors.size() != 1) {
      return BadInput(path, " holds ", tensors.size(), " arrays, so it cannot be given as '", name,
                      "'");
    }
    MESHLOOM_ASSIGN(const int64_t index, names_.Get(name));
    by_position_ += names_.IsPosition(name) ? 1 : 0;
    return Place(index, path, tensors[0]);
  }

  absl::Status Place(int64_t index, const std::string& source, const NamedTensor& tensor) {
    if (arrays_[index]) {
      return BadInput(names_.Describe(index), " is given twice: by ", sources_[index], " and by ",
                      source);
    }
    const Shape& wanted = specs_[index].shape;
    if (tensor.type_is_guessed && !IsNibble(wanted.type())) {
      return BadInput(source, ": ", kUnnamedByteType);
    }
    const Shape& given = tensor.value.shape();
    absl::StatusOr<Literal> value =
        CanStandFor(tensor, wanted) ? ReadAs(tensor.value, wanted) : BadInput(Cure(given, wanted));
    if (!value.ok()) {
      return BadInput(source, " is ", given.ToString(), ", but ", names_.Describe(index), " is ",
                      wanted.ToString(), ": ", value.status().message());
    }
    arrays_[index] = *std::move(value);
    sources_[index] = source;
    return absl::OkStatus();
  }

  absl::Span<const ArraySpec> specs_;
  ArrayNames names_;
  std::vector<std::optional<Literal>> arrays_;
  std::vector<std::string> sources_;
  NamedTensors unnamed_;  // By path.
  std::vector<std::string> unmatched_;
  size_t by_position_ = 0;
};

int64_t Wildcards(const Fill& fill) {
  return std::ranges::count_if(fill.pattern, [](char c) { return c == '*' || c == '?'; });
}

// The recipe for each argument; null where none matches.
absl::StatusOr<std::vector<const Fill*>> MatchFills(absl::Span<const Fill> fills,
                                                    const ArrayNames& names, size_t count) {
  const auto precision = [](const Fill& fill) {
    return std::pair(Wildcards(fill) == 0, fill.pattern.size() - Wildcards(fill));
  };
  std::vector<const Fill*> chosen(count);
  for (const Fill& fill : fills) {
    const Dims matching = names.Matching(fill.pattern);
    if (Wildcards(fill) == 0 && matching.size() > 1) {
      return BadInput("--fill: '", fill.pattern, "' could be any of ", names.List(matching),
                      "; use one of those names, or a pattern with *");
    }
    for (const int64_t i : matching) {
      if (chosen[i] == nullptr || precision(fill) >= precision(*chosen[i])) chosen[i] = &fill;
    }
    if (matching.empty() && fill.pattern != "*") {
      return BadInput("--fill: no argument matches '", fill.pattern, "'",
                      names.Suggest(fill.pattern),
                      "; `meshloom compile --emit=signature` lists them");
    }
  }
  return chosen;
}

absl::Status CheckConstantsGiven(FileArrays& files, absl::Span<const Fill* const> fills,
                                 absl::Span<const ArraySpec> arguments) {
  for (size_t i = 0; i < arguments.size() && files.names().LooksHoisted(i); ++i) {
    if (files.arrays()[i] || (fills[i] != nullptr && fills[i]->Suits(arguments[i].shape.type())))
      continue;
    return BadInput("nothing gives ", files.names().Describe(i), " ", arguments[i].shape.ToString(),
                    ", which looks like an array that the function closed over and JAX hoisted. "
                    "Export after jax.config.update(\"jax_embedded_constants_max_bytes\", 2**40), "
                    "or give it with --inputs or --fill");
  }
  return absl::OkStatus();
}

absl::Status CheckAllGiven(FileArrays& files, absl::Span<const Fill* const> fills,
                           absl::Span<const ArraySpec> arguments) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (files.arrays()[i] || fills[i] != nullptr) continue;
    missing.push_back(absl::StrCat(files.names().Describe(i), " ", arguments[i].shape.ToString()));
  }
  if (missing.empty()) return absl::OkStatus();
  const std::string leftovers = files.Leftovers();
  return BadInput("no input gives ", ShortList(missing), leftovers.empty() ? "" : ", and ",
                  leftovers, "; add a file with --inputs, or a recipe with --fill=NAME=RECIPE");
}

}  // namespace

std::string PathIn(const std::string& file) {
  std::error_code ignored;
  return std::filesystem::exists(file, ignored) ? file : file.substr(file.find('=') + 1);
}

absl::StatusOr<std::vector<Literal>> GatherArguments(absl::Span<const ArraySpec> arguments,
                                                     const InputSources& sources,
                                                     std::vector<std::string>& notices) {
  FileArrays files(arguments, "arg");
  MESHLOOM_ASSIGN(const std::vector<const Fill*> fills,
                  MatchFills(sources.fills, files.names(), arguments.size()));
  Dims filled_by_name = Sequence(0, arguments.size());
  std::erase_if(filled_by_name, [&](int64_t i) {
    return fills[i] == nullptr || Wildcards(*fills[i]) == fills[i]->pattern.size();
  });
  MESHLOOM_TRY(files.Read(sources.files, filled_by_name));
  const size_t by_position =
      files.by_position() + std::ranges::count_if(sources.fills, [&](const Fill& fill) {
        return files.names().IsPosition(fill.pattern);
      });
  if (by_position > 0 && by_position < arguments.size() && files.names().HasGaps()) {
    return BadInput("an array that is given by position could be any of ",
                    files.names().List(Sequence(0, arguments.size())), kDroppedArguments);
  }
  if (!sources.files.empty() || !sources.fills.empty()) {
    MESHLOOM_TRY(CheckConstantsGiven(files, fills, arguments));
  }
  if (!sources.files.empty()) MESHLOOM_TRY(CheckAllGiven(files, fills, arguments));
  if (const std::string leftovers = files.Leftovers(); !leftovers.empty()) {
    notices.push_back("ignoring some inputs: " + leftovers);
  }

  std::vector<Literal> values;
  Dims unsuited, ungiven;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Shape& shape = arguments[i].shape;
    Random random(sources.seed, i);
    if (files.arrays()[i]) {
      values.push_back(CopyOfShards(*files.arrays()[i], arguments[i], sources.devices));
    } else if (fills[i] != nullptr && fills[i]->Suits(shape.type())) {
      values.push_back(fills[i]->Make(shape, random));
    } else if (fills[i] != nullptr && Wildcards(*fills[i]) == 0) {
      return BadInput("--fill: ", files.names().Describe(i), " is ", shape.ToString(),
                      " and cannot hold that recipe's values; use a whole number or int:LOW,HIGH "
                      "within its range");
    } else {
      (fills[i] != nullptr ? unsuited : ungiven).push_back(i);
      values.push_back(RandomLiteral(shape, random));
    }
  }
  if (!ungiven.empty()) notices.push_back("using random values for " + files.names().List(ungiven));
  if (!unsuited.empty()) {
    notices.push_back(absl::StrCat("using small random integers for ", files.names().List(unsuited),
                                   ", which cannot hold the recipe's values"));
  }
  return values;
}

absl::StatusOr<std::vector<std::optional<Literal>>> ReadExpected(
    absl::Span<const ArraySpec> results, const std::string& path,
    std::vector<std::string>& notices) {
  FileArrays file(results, "out");
  MESHLOOM_TRY(file.Read({path}));
  const std::string leftovers = file.Leftovers();
  const int64_t absent =
      std::ranges::count_if(file.arrays(), [](const auto& array) { return !array; });
  if (absent == results.size()) {
    return BadInput(path, " holds none of the results, which are named out0, out1 and so on",
                    leftovers.empty() ? "" : "; ", leftovers);
  }
  if (!leftovers.empty()) notices.push_back(absl::StrCat(path, ": ", leftovers));
  if (absent > 0) {
    notices.push_back(absl::StrCat(path, " lacks ", absent, " of the ", results.size(),
                                   " results, which are not compared"));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (auto& array = file.arrays()[i]) array = CopyOfShards(*array, results[i], std::nullopt);
  }
  return std::move(file.arrays());
}

}  // namespace meshloom
