#include "runtime/tensor_files/tensor_file.h"

#include <string>

#include <absl/strings/match.h>

#include "ir/values/nibbles.h"
#include "ir/values/pairs.h"
#include "ir/values/random_literal.h"
#include "tests/support/support.h"

namespace meshloom {
namespace {

using testing::HasSubstr;

constexpr int64_t kRoom = 1 << 20;

// The files in data/ were written by NumPy 2.4.
std::string Sample(const std::string& name) { return InSource("tests/runtime/data/" + name); }

TEST(TensorFile, ReadsWhatNumpyWrites) {
  Literal counting(Shape(ElementType::kF32, {2, 3}));
  for (int i = 0; i < 6; ++i) counting.SetDouble(i, i);
  for (const char* name :
       {"fortran.npy", "big_endian.npy", "version2.npy", "positional.npz", "compressed.npz"}) {
    EXPECT_TRUE(Ok(ReadTensorFile(Sample(name), kRoom))[0].value == counting) << name;
  }
  const NamedTensors positional = Ok(ReadTensorFile(Sample("positional.npz"), kRoom));
  EXPECT_EQ(positional[1].name, "arr_1");
  EXPECT_TRUE(positional[1].value == Literal::Scalar(ElementType::kPred, 1));
  EXPECT_EQ(Ok(ReadTensorFile(Sample("compressed.npz"), kRoom))[1].value.shape().ToString(),
            "s64[0,2]");
}

TEST(TensorFile, RoundTripsEveryType) {
  NamedTensors tensors;
  Random random(1);
  for (int type = 0; type < static_cast<int>(ElementType::kToken); ++type) {
    // Odd sizes leave the wider types unaligned.
    const Shape shape(static_cast<ElementType>(type), Dims(type % 3, 3));
    tensors.push_back({absl::StrCat("\"é", 10 + type), RandomLiteral(shape, random)});
  }
  const Scratch scratch;
  for (const char* name : {"all.safetensors", "all.npz"}) {
    ASSERT_EQ(ErrorOf(WriteTensorFile(scratch / name, tensors)), "");
    const NamedTensors read = Ok(ReadTensorFile(scratch / name, kRoom));
    ASSERT_EQ(read.size(), tensors.size());
    for (size_t i = 0; i < read.size(); ++i) {
      EXPECT_EQ(read[i].name, tensors[i].name);
      Literal expected = tensors[i].value;
      const ElementType type = expected.shape().type();
      if (absl::EndsWith(name, "safetensors") && *Info(type).safetensors_name == '\0') {
        const ElementType stand_in = IsFloat(type)    ? ElementType::kBF16
                                     : IsSigned(type) ? ElementType::kS8
                                                      : ElementType::kU8;
        expected = IsComplex(type) ? AsPairs(expected) : ConvertArray(expected, stand_in);
      }
      EXPECT_TRUE(read[i].value == expected) << name << " " << i;
    }
  }
  EXPECT_THAT(ErrorOf(WriteTensorFile(scratch / "one.npy", tensors)), HasSubstr("holds one array"));
}

TEST(TensorFile, RefusesEveryTruncation) {
  for (const std::string& path : {Sample("fortran.npy"), Sample("compressed.npz"),
                                  InSource("tests/corpus/core/mlp_single/expected.safetensors")}) {
    const std::string bytes = Contents(path);
    ASSERT_FALSE(bytes.empty());
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_FALSE(ParseTensorFile(SharedBytes::Own(bytes.substr(0, size)), kRoom).ok())
          << path << " cut to " << size;
    }
  }
}

TEST(TensorFile, NamesTheCause) {
  const auto error = [](std::string bytes, int64_t room = kRoom) {
    return ErrorOf(ParseTensorFile(SharedBytes::Own(std::move(bytes)), room));
  };
  const auto safetensors = [](const std::string& entry) {
    const std::string header = R"({"x":{)" + entry + "}}";
    return static_cast<char>(header.size()) + std::string(7, '\0') + header + "12345678";
  };
  EXPECT_THAT(error(Contents(Sample("pickled.npz"))), HasSubstr("pickled"));
  EXPECT_THAT(error(Contents(Sample("compressed.npz")), 100), HasSubstr("once inflated"));
  EXPECT_THAT(error("1.0,2.0,3.0\n"), HasSubstr("numpy.savez"));
  EXPECT_THAT(error(safetensors(R"("dtype":"F4","shape":[1],"data_offsets":[0,8])")),
              HasSubstr("tensor 'x': the dtype F4"));
  EXPECT_THAT(error(safetensors(R"("dtype":"F32","shape":[3],"data_offsets":[0,8])")),
              HasSubstr("takes 12 bytes, but 8"));
  EXPECT_THAT(
      error(safetensors(R"("dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8])")),
      HasSubstr("impossible"));
  std::string flipped = Contents(Sample("positional.npz"));
  flipped[flipped.find("\x80\x3f")] ^= 1;
  EXPECT_THAT(error(flipped), HasSubstr("checksum"));
}

TEST(Files, ReplacingKeepsLinksAndPermissions) {
  namespace fs = std::filesystem;
  const Scratch scratch;
  scratch.Write("real", "old");
  fs::permissions(scratch / "real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", scratch / "link");
  ASSERT_EQ(ErrorOf(WriteFile(scratch / "link", {"n", "ew"})), "");
  EXPECT_EQ(Contents(scratch / "real"), "new");
  EXPECT_EQ(fs::status(scratch / "real").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 2);
  EXPECT_THAT(ErrorOf(CheckWritable(scratch / "no/such")), HasSubstr("No such file"));
  EXPECT_THAT(ErrorOf(CheckWritable(scratch.path())), HasSubstr("Is a directory"));
}

}  // namespace
}  // namespace meshloom
